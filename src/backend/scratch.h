// Working memory that grows to the largest size asked of it.
#pragma once

#include "backend/device_memory.h"

namespace tokspur {

class Scratch {
 public:
  explicit Scratch(DeviceMemory& memory) : memory_(memory) {}

  // Growing loses the contents, and ends the life of earlier slices.
  Slice reserve(size_t bytes) {
    if (buffer_ == nullptr || buffer_->all().bytes < bytes) {
      buffer_.reset();
      buffer_ = memory_.allocate(bytes, Use::scratch);
    }
    return buffer_->all().part(0, bytes);
  }

  Rows rows(uint32_t count, uint32_t width) {
    return {reserve(sizeof(float) * count * width).as<float>(), count, width};
  }

  void release() { buffer_.reset(); }

 private:
  DeviceMemory& memory_;
  std::unique_ptr<Buffer> buffer_;
};

}  // namespace tokspur
