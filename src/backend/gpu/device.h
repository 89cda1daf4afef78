// The whole surface between the GPU back end and a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/buffer.h"
#include "base/error.h"

namespace tokspur {

struct Grid {
  uint32_t threads = 0;  // of one threadgroup; the kernel is compiled for this number
  uint32_t x = 1;        // threadgroups
  uint32_t y = 1;
  // Such a dispatch starts on an idle GPU: started early, its threadgroups would crowd onto the
  // cores that the dispatch before it leaves first. It also ends a Metal command buffer.
  bool long_running = false;
};

struct Dispatch {
  std::string_view kernel;               // an entry point of kernels/library.metal
  std::span<const std::byte> arguments;  // its Args block
  std::span<const void* const> buffers;  // device addresses in slot order; null where unused
  Grid grid;
};

struct DeviceFacts {
  std::string name;
  std::string driver;
  uint32_t cores = 1;         // each runs its own threadgroups
  uint64_t memory_bytes = 0;  // that we may use
  uint64_t driver_bytes = 0;  // that opening a separate GPU took, beside those
  bool shares_host_memory = false;
  bool has_packed_matmuls = false;  // the kernels of kernels/matmul_packed.h
  // The most work that one dispatch should hold, where the system stops those that run long.
  double dispatch_flops = std::numeric_limits<double>::infinity();
};

// What a separate GPU holds for this process.
struct DeviceUse {
  uint64_t driver_bytes = 0;  // its context, and the kernels
  uint64_t pool_bytes = 0;    // the allocations, and free memory between them
};

// Work takes effect in the order of the calls. A failure throws DeviceError, possibly from a
// later call.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceFacts& facts() const = 0;

  // Zeroed, and aligned to 64 bytes. Throws MemoryError.
  virtual Slice allocate(size_t bytes) = 0;
  // The memory outlives the work already queued.
  virtual void release(Slice allocation) noexcept = 0;
  // For a separate GPU, while nothing is allocated: allocate() is to keep the pool within `bytes`.
  virtual void limit_pool(uint64_t /*bytes*/) {}
  // First gives back what it can without waiting.
  virtual DeviceUse memory_use() noexcept { return {}; }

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
    ++dispatch_count_;
  }
  uint64_t dispatch_count() const { return dispatch_count_; }  // of run(), so far

 private:
  uint64_t dispatch_count_ = 0;
};

// The machine lacks the kind of GPU that a route is for.
class NoSuchGpu : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// One way to drive this machine's GPU.
struct DeviceTier {
  std::string name;
  std::function<std::unique_ptr<Device>()> open;  // throws DeviceError saying why it cannot
};

// Those that this executable has, the fastest first.
std::vector<DeviceTier> device_tiers();

// By the best route that this machine has the hardware for, unchecked. It never steps down from
// one that fails. Throws NoSuchGpu if there is none, and DeviceError for a failure.
std::unique_ptr<Device> open_gpu();

// Changes with the source of any kernel.
std::string_view kernel_hash();

}  // namespace tokspur
