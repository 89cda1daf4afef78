// The whole surface between the GPU back end and a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/buffer.h"
#include "base/error.h"
#include "memory/ledger.h"

namespace tokspur {

// The least that a dispatch must do. A multiply and an add are two operations.
struct Work {
  double flops = 0;
  double bytes = 0;  // read and written
};

struct Grid {
  uint32_t threads = 0;  // of one threadgroup; the kernel is compiled for this number
  uint32_t x = 1;        // threadgroups
  uint32_t y = 1;
  // Such a dispatch starts on an idle GPU: started early, its threadgroups would crowd onto the
  // cores that the dispatch before it leaves first.
  bool long_running = false;
  Work work;
  uint32_t staged_bytes = 0;  // of threadgroup memory beside the kernel's own, on Hopper alone
};

struct Dispatch {
  std::string_view kernel;               // an entry point of kernels/library.metal
  std::span<const std::byte> arguments;  // its Args block
  std::span<const void* const> buffers;  // device addresses in slot order; null where unused
  Grid grid;
};

struct TimedDispatch {
  std::string kernel;
  Grid grid;
  double seconds = 0;
};

// How kernels/library.metal was compiled: by nvcc, or with a TENSOR_OPS of 0, 1 or 2.
enum class KernelSet : uint8_t { cuda, simdgroup, tensor, packed };

struct DeviceFacts {
  std::string name;
  std::string driver;
  uint32_t cores = 1;         // each runs its own threadgroups
  uint64_t memory_bytes = 0;  // that we may use
  uint64_t driver_bytes = 0;  // that opening a separate GPU took, beside those
  bool shares_host_memory = false;
  KernelSet kernels = KernelSet::cuda;
  // The most work that one dispatch should hold, where the system stops those that run long. The
  // device itself keeps its command buffers within this.
  double dispatch_flops = std::numeric_limits<double>::infinity();
  bool is_hopper = false;     // an H100 or H200, with kernels that were built for it
  uint32_t apple_family = 0;  // 7 is the M1, 8 the M2, 9 the M3 and M4, 10 the M5; 0 is not Apple's
};

// What a GPU holds for this process.
struct DeviceUse {
  // Of a separate GPU.
  uint64_t driver_bytes = 0;  // its context, and the kernels
  uint64_t pool_bytes = 0;    // the allocations, and free memory between them
  // Of one that shares the host's memory: released, but not yet given back by its driver.
  uint64_t lingering_bytes = 0;
};

// Work takes effect in the order of the calls. A failure throws DeviceError, possibly from a
// later call.
class Device {
 public:
  using Progress = std::function<void(size_t done, size_t total)>;

  virtual ~Device() = default;

  virtual const DeviceFacts& facts() const = 0;

  // Zeroed, and aligned to 64 bytes. Throws MemoryError.
  virtual Slice allocate(size_t bytes, Use use) = 0;
  // The memory outlives the work already queued.
  virtual void release(Slice allocation) noexcept = 0;
  // For a separate GPU, while nothing is allocated: allocate() is to keep the pool within `bytes`.
  virtual void limit_pool(uint64_t /*bytes*/) {}
  // First gives back what it can without waiting.
  virtual DeviceUse memory_use() noexcept { return {}; }

  virtual void upload(Slice to, const void* from) = 0;  // `from` is free again on return
  // The same for bytes that `fill` writes, all of them, to host memory of the device's choice.
  using Fill = std::function<void(std::span<std::byte>)>;
  virtual void upload_filled(Slice to, const Fill& fill);
  virtual void download(void* to, Slice from) = 0;  // waits
  virtual void copy(Slice to, Slice from) = 0;
  virtual void submit(const Dispatch& dispatch) = 0;  // first builds the kernel, if need be
  virtual void finish() = 0;

  // Builds these kernels in parallel, where that is done at run time, and bars those that fail.
  // `progress` is called from one thread at a time.
  virtual void build(std::span<const std::string> /*kernels*/, const Progress& /*progress*/) {}
  // For a kernel that does not build or answers wrongly on this GPU. run() then throws `reason`.
  void bar(const std::string& kernel, const std::string& reason) {
    barred_.emplace(kernel, reason);
  }
  bool is_barred(std::string_view kernel) const { return barred_.contains(kernel); }
  const auto& barred() const { return barred_; }

  template <class Args>
  void run(std::string_view kernel, Grid grid, const Args& arguments,
           std::initializer_list<const void*> buffers) {
    run_dispatch(
        {kernel, std::as_bytes(std::span(&arguments, 1)), {buffers.begin(), buffers.size()}, grid});
  }
  uint64_t dispatch_count() const { return dispatch_count_; }  // of run(), so far

  // How long the work that `queue` gives it takes, by the GPU's own clock. Waits for it.
  double seconds_of(const std::function<void()>& queue);
  // The same for each run() in turn. Dispatches that are timed cannot overlap.
  std::vector<TimedDispatch> profile(const std::function<void()>& queue);

 protected:
  // Notes when the GPU gets this far. By default it waits, and reads the host's clock.
  virtual void mark_time();
  // Waits, and gives the seconds from each mark to the next. The marks are then forgotten.
  virtual std::vector<double> take_intervals();

 private:
  void run_dispatch(const Dispatch& dispatch);

  uint64_t dispatch_count_ = 0;
  std::map<std::string, std::string, std::less<>> barred_;
  std::vector<TimedDispatch>* profiled_ = nullptr;
  std::vector<double> host_marks_;
};

// The machine lacks the kind of GPU that a tier is for.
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

// By the best tier that this machine has the hardware for, unchecked. It never steps down from
// one that fails. Throws NoSuchGpu if there is none, and DeviceError for a failure.
std::unique_ptr<Device> open_gpu();

// Changes with the source of any kernel.
std::string_view kernel_hash();

}  // namespace tokspur
