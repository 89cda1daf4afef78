// The hub's two checksums: SHA-256 for large files, and Git's blob id, a SHA-1, for the rest.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tokspur {

class Checksum {
 public:
  using State = std::array<uint32_t, 8>;
  // Folds `count` blocks of 64 bytes into the state.
  using Compress = void (*)(State& state, const uint8_t* blocks, size_t count);

  // Uses the processor's SHA instructions where it has them.
  static Checksum sha256();
  static Checksum portable_sha256();
  static Checksum git_blob(uint64_t size);

  void add(std::string_view bytes);
  // Of all that was added, in lower case.
  std::string hex() const;

 private:
  Checksum(Compress compress, const State& state, size_t words)
      : compress_(compress), state_(state), words_(words) {}

  Compress compress_;
  State state_;
  size_t words_;  // of the state that the result has
  uint64_t size_ = 0;
  std::string partial_block_;
};

}  // namespace tokspur
