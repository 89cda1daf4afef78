// Device over the CUDA runtime, which loads the driver only when asked for a GPU.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "backend/gpu/cuda/kernels.h"
#include "backend/gpu/device.h"
#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw DeviceError(formatted("the GPU failed in {}: {}", doing, cudaGetErrorString(status)));
}

// Host memory that the GPU reads by itself, in the background.
class PinnedBuffer {
 public:
  // Waits until the last send() is done.
  std::span<std::byte> reserve(size_t bytes) {
    if (sent_) check(cudaEventSynchronize(sent_.get()), "an upload");
    if (bytes > capacity_) {
      *this = {};
      void* address = nullptr;
      cudaEvent_t event = nullptr;
      check(cudaMallocHost(&address, std::bit_ceil(bytes)), "an upload");
      memory_.reset(address);
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "an upload");
      sent_.reset(event);
      capacity_ = std::bit_ceil(bytes);
    }
    return {static_cast<std::byte*>(memory_.get()), bytes};
  }

  void send(Slice to, cudaStream_t stream) {
    check(cudaMemcpyAsync(to.address, memory_.get(), to.bytes, cudaMemcpyHostToDevice, stream),
          "an upload");
    check(cudaEventRecord(sent_.get(), stream), "an upload");
  }

 private:
  template <auto kRelease>
  struct Releasing {
    void operator()(auto* held) const { kRelease(held); }
  };

  std::unique_ptr<void, Releasing<cudaFreeHost>> memory_;
  std::unique_ptr<CUevent_st, Releasing<cudaEventDestroy>> sent_;
  size_t capacity_ = 0;
};

class CudaDevice final : public Device {
 public:
  CudaDevice() {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
      throw NoSuchGpu("no NVIDIA driver is installed");
    }
    cudaDeviceProp properties{};
    const cudaError_t found = cudaGetDeviceProperties(&properties, 0);
    if (found == cudaErrorNoDevice) throw NoSuchGpu("the NVIDIA driver finds no GPU");
    check(found, "starting");
    facts_ = {.name = properties.name,
              .driver = formatted("CUDA {}.{}", driver / 1000, driver % 1000 / 10),
              .cores = static_cast<uint32_t>(properties.multiProcessorCount)};
    if (properties.major < 8) {
      throw NoSuchGpu(
          formatted("{} has no bfloat16 matrix units (compute capability 8.0)", facts_.name));
    }
    // Only code that was compiled for Hopper or later waits for the dispatch before it.
    cudaFuncAttributes compiled{};
    check(cudaFuncGetAttributes(&compiled, cuda_kernels().begin()->second.function),
          "loading kernels");
    overlap_dispatches_ = compiled.ptxVersion >= 90;
    facts_.is_hopper = properties.major == 9 && compiled.ptxVersion == 90;
    size_t total = 0;
    check(cudaMemGetInfo(&facts_.memory_bytes, &total), "starting");
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "starting");
    replace_pool(0);
    facts_.driver_bytes = memory_use().driver_bytes;
    can_limit_pool_ = driver >= kFirstWithPoolLimit;
  }

  ~CudaDevice() override {
    cudaStreamSynchronize(stream_);
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
    cudaMemPoolDestroy(pool_);
    cudaStreamDestroy(stream_);
  }

  const DeviceFacts& facts() const override { return facts_; }

  Slice allocate(size_t bytes, Use /*use*/) override {
    void* address = nullptr;
    const auto take = [&] {
      return cudaMallocFromPoolAsync(&address, std::max<size_t>(bytes, 1), pool_, stream_);
    };
    cudaError_t status = take();
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      finish();  // what was released leaves the pool only then
      status = take();
    }
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw MemoryError(
          formatted("{} has no room for another {}", facts_.name, formatted_bytes(bytes)));
    }
    check(status, "an allocation");
    check(cudaMemsetAsync(address, 0, bytes, stream_), "an allocation");
    return {static_cast<std::byte*>(address), bytes};
  }

  void release(Slice allocation) noexcept override { cudaFreeAsync(allocation.address, stream_); }

  void limit_pool(uint64_t bytes) override {
    constexpr uint64_t kGrowthStep = 32 << 20;
    if (can_limit_pool_) replace_pool(std::max(bytes / kGrowthStep, uint64_t{1}) * kGrowthStep);
  }

  // The runtime tells only what all programs use together. So what is outside our pool counts as
  // our driver's up to the most that a context takes, which grows with the cores' stacks.
  DeviceUse memory_use() noexcept override {
    if (cudaStreamQuery(stream_) == cudaSuccess) cudaStreamSynchronize(stream_);
    size_t available = 0;
    size_t total = 0;
    uint64_t pool = 0;
    cudaMemGetInfo(&available, &total);
    cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &pool);
    const uint64_t outside = std::max<uint64_t>(total - available, pool) - pool;
    return {std::min(outside, (256 + uint64_t{4} * facts_.cores) << 20), pool};
  }

  // The runtime has taken its own copy of pageable memory when the call returns.
  void upload(Slice to, const void* from) override {
    check(cudaMemcpyAsync(to.address, from, to.bytes, cudaMemcpyHostToDevice, stream_),
          "an upload");
  }

  // One buffer is filled while the GPU reads the other.
  void upload_filled(Slice to, const Fill& fill) override {
    std::swap(staging_[0], staging_[1]);
    PinnedBuffer& staging = staging_[0];
    fill(staging.reserve(to.bytes));
    staging.send(to, stream_);
  }

  void download(void* to, Slice from) override {
    check(cudaMemcpyAsync(to, from.address, from.bytes, cudaMemcpyDeviceToHost, stream_),
          "a download");
    finish();
  }

  void copy(Slice to, Slice from) override {
    check(cudaMemcpyAsync(to.address, from.address, to.bytes, cudaMemcpyDeviceToDevice, stream_),
          "a copy");
  }

  void submit(const Dispatch& dispatch) override {
    const CudaKernel& kernel = cuda_kernels().at(dispatch.kernel);
    TOKSPUR_ASSERT(kernel.threads == dispatch.grid.threads &&
                   kernel.buffers == dispatch.buffers.size() &&
                   kernel.argument_bytes == dispatch.arguments.size());
    std::array<const void*, 32> parameters{dispatch.arguments.data()};
    for (size_t i = 0; i < kernel.buffers; ++i)
      parameters[i + 1] = static_cast<const void*>(&dispatch.buffers[i]);

    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t launch{};
    launch.gridDim = {dispatch.grid.x, dispatch.grid.y, 1};
    launch.blockDim = {kernel.threads, 1, 1};
    launch.dynamicSmemBytes = dispatch.grid.staged_bytes;
    allow_staging(kernel, dispatch.grid.staged_bytes);
    launch.stream = stream_;
    launch.attrs = &overlap;
    launch.numAttrs = overlap_dispatches_ && !dispatch.grid.long_running ? 1 : 0;
    check(cudaLaunchKernelExC(&launch, kernel.function, const_cast<void**>(parameters.data())),
          dispatch.kernel);
  }

  void finish() override {
    check(cudaStreamSynchronize(stream_), "its queued work");
    staging_ = {};
  }

 private:
  static constexpr int kFirstWithPoolLimit = 12020;  // CUDA 12.2

  void allow_staging(const CudaKernel& kernel, uint32_t bytes) {
    if (bytes == 0 || bytes <= allowed_staging_[kernel.function]) return;
    check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(bytes)),
          "loading kernels");
    allowed_staging_[kernel.function] = bytes;
  }

  void mark_time() override {
    if (marks_ == events_.size()) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreate(&event), "timing");
      events_.push_back(event);
    }
    check(cudaEventRecord(events_[marks_++], stream_), "timing");
  }

  std::vector<double> take_intervals() override {
    const size_t marks = std::exchange(marks_, 0);
    finish();
    std::vector<double> intervals;
    for (size_t i = 1; i < marks; ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events_[i - 1], events_[i]), "timing");
      intervals.push_back(milliseconds / 1e3);
    }
    return intervals;
  }

  // A limit of 0 is none.
  void replace_pool([[maybe_unused]] uint64_t limit) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
#if CUDART_VERSION >= 12020
    properties.maxSize = limit;
#endif
    finish();
    cudaMemPool_t pool = nullptr;
    check(cudaMemPoolCreate(&pool, &properties), "making its memory pool");
    if (pool_ != nullptr) cudaMemPoolDestroy(pool_);
    pool_ = pool;
  }

  DeviceFacts facts_;
  bool can_limit_pool_ = false;
  cudaMemPool_t pool_ = nullptr;
  bool overlap_dispatches_ = false;
  cudaStream_t stream_ = nullptr;
  // The driver keeps these for the whole process.
  static inline std::unordered_map<const void*, uint32_t> allowed_staging_;
  std::array<PinnedBuffer, 2> staging_;  // kept until the GPU is next waited for
  std::vector<cudaEvent_t> events_;      // of which the first `marks_` are in use
  size_t marks_ = 0;
};

}  // namespace

std::vector<DeviceTier> device_tiers() {
  return {{"CUDA", [] { return std::make_unique<CudaDevice>(); }}};
}

}  // namespace tokspur
