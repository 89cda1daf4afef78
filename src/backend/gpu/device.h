// The whole surface between the GPU back end and a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backend/buffer.h"

namespace tokspur {

struct Grid {
  uint32_t threads = 0;  // of one threadgroup; the kernel is compiled for this number
  uint32_t x = 1;        // threadgroups
  uint32_t y = 1;
  // Long threadgroups start on an idle GPU. Started early, they would crowd onto the cores that the
  // dispatch before them leaves first.
  bool long_running = false;
};

struct Dispatch {
  std::string_view kernel;               // an entry point of kernels/library.metal
  std::span<const std::byte> arguments;  // its Args block
  std::span<const void* const> buffers;  // device addresses in slot order; null where unused
  Grid grid;
};

// Work takes effect in the order of the calls. A failure throws DeviceError, possibly from a
// later call.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  // Each runs its own threadgroups.
  virtual uint32_t cores() const = 0;
  // What was free when the device was opened.
  virtual uint64_t memory_bytes() const = 0;

  // Zeroed, and aligned to 64 bytes. Throws MemoryError.
  virtual Slice allocate(size_t bytes) = 0;
  // The memory outlives the work already queued.
  virtual void release(Slice allocation) noexcept = 0;

  virtual void upload(Slice to, const void* from) = 0;  // `from` is free again on return
  virtual void download(void* to, Slice from) = 0;      // waits
  virtual void copy(Slice to, Slice from) = 0;
  virtual void submit(const Dispatch& dispatch) = 0;
  virtual void finish() = 0;

  template <class Args>
  void run(std::string_view kernel, Grid grid, const Args& arguments,
           std::initializer_list<const void*> buffers) {
    submit(
        {kernel, std::as_bytes(std::span(&arguments, 1)), {buffers.begin(), buffers.size()}, grid});
  }
};

// This machine's GPU. Throws DeviceError saying why there is none.
std::unique_ptr<Device> open_gpu();

// Bytes read plus bytes written per second, in a large copy.
double measure_copy_bandwidth(Device& device);

}  // namespace tokspur
