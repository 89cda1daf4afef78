// Memory that belongs to a back end. Only that back end may follow the addresses.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tokspur {

// A range of a Buffer, which must outlive it.
struct Slice {
  std::byte* address = nullptr;
  size_t bytes = 0;

  Slice part(size_t offset, size_t length) const { return {address + offset, length}; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(address);
  }
};

// Owns one allocation and its grant from the ledger. It must not outlive its back end, and may be
// destroyed while operators that use it are still queued.
class Buffer {
 public:
  virtual ~Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  Slice all() const { return all_; }

 protected:
  explicit Buffer(Slice all) : all_(all) {}

 private:
  Slice all_;
};

// float32 [count][width], densely packed: one row for each token.
struct Rows {
  float* address = nullptr;
  uint32_t count = 0;
  uint32_t width = 0;

  float* row(uint32_t index) const { return address + size_t{index} * width; }
  Rows part(uint32_t first, uint32_t rows) const { return {row(first), rows, width}; }
  Slice slice() const {
    return {reinterpret_cast<std::byte*>(address), size_t{count} * width * sizeof(float)};
  }
};

}  // namespace tokspur
