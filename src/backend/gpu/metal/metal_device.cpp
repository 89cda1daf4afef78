// Device over Metal, on Apple silicon.
#include <cstring>
#include <map>
#include <utility>

#include "backend/gpu/device.h"
#include "backend/gpu/metal/command_stream.h"
#include "backend/gpu/metal/hardware.h"
#include "backend/gpu/metal/pipelines.h"
#include "base/format.h"

namespace tokspur {
namespace metal {
namespace {

// The addresses that it gives out are the GPU's, so that a page table can hold them.
class MetalDevice final : public Device {
 public:
  explicit MetalDevice(KernelSet tier)
      : gpu_(gpu_for(tier)),
        facts_(facts_of(*gpu_.get(), tier)),
        pipelines_(*gpu_.get(), tier),
        stream_(*gpu_.get(), facts_.dispatch_flops),
        unused_slot_(stream_.new_buffer(0, Use::scratch)) {
    // This is little more than the tier's matrix primitive, without which no model can run.
    pipelines_.get("multiply_at_peak");
  }

  const DeviceFacts& facts() const override { return facts_; }

  Slice allocate(size_t bytes, Use use) override {
    const auto pool = autorelease_pool();
    Owned<MTL::Buffer> buffer = stream_.new_buffer(bytes, use);
    auto* address =
        reinterpret_cast<std::byte*>(buffer->gpuAddress());  // NOLINT(performance-no-int-to-ptr)
    buffers_.emplace(address, std::move(buffer));
    return {address, bytes};
  }

  void release(Slice allocation) noexcept override {
    const auto pool = autorelease_pool();
    stream_.retire(std::move(buffers_.extract(allocation.address).mapped()));
  }

  DeviceUse memory_use() noexcept override {
    const auto pool = autorelease_pool();
    return {.lingering_bytes = stream_.lingering_bytes()};
  }

  void upload(Slice to, const void* from) override {
    if (to.bytes == 0) return;
    const auto pool = autorelease_pool();
    const Place place = find(to.address);
    stream_.upload(*place.buffer, place.offset, from, to.bytes);
  }

  void upload_filled(Slice to, const Fill& fill) override {
    const auto pool = autorelease_pool();
    stream_.drain();
    const Place place = find(to.address);
    fill({static_cast<std::byte*>(place.buffer->contents()) + place.offset, to.bytes});
  }

  void download(void* to, Slice from) override {
    finish();
    if (from.bytes == 0) return;
    const Place place = find(from.address);
    std::memcpy(to, static_cast<std::byte*>(place.buffer->contents()) + place.offset, from.bytes);
  }

  void copy(Slice to, Slice from) override {
    if (to.bytes == 0) return;
    const auto pool = autorelease_pool();
    const Place target = find(to.address);
    const Place source = find(from.address);
    stream_.copy(*target.buffer, target.offset, *source.buffer, source.offset, to.bytes);
  }

  void submit(const Dispatch& dispatch) override {
    const auto pool = autorelease_pool();
    const MTL::ComputePipelineState& pipeline = pipelines_.get(dispatch.kernel);
    const Grid& grid = dispatch.grid;
    if (grid.threads > pipeline.maxTotalThreadsPerThreadgroup()) {
      throw DeviceError(
          formatted("{} cannot run {} threads together", dispatch.kernel, grid.threads));
    }
    MTL::ComputeCommandEncoder& encoder = stream_.compute(grid.work.flops);
    encoder.setComputePipelineState(&pipeline);
    encoder.setBytes(dispatch.arguments.data(), dispatch.arguments.size(), 0);
    for (size_t i = 0; i < dispatch.buffers.size(); ++i) {
      const Place place =
          dispatch.buffers[i] != nullptr ? find(dispatch.buffers[i]) : Place{unused_slot_.get(), 0};
      encoder.setBuffer(place.buffer, place.offset, i + 1);
    }
    encoder.dispatchThreadgroups(MTL::Size(grid.x, grid.y, 1), MTL::Size(grid.threads, 1, 1));
  }

  void finish() override {
    const auto pool = autorelease_pool();
    stream_.finish();
  }

  void build(std::span<const std::string> kernels, const Progress& progress) override {
    for (const auto& [kernel, failure] : pipelines_.build(kernels, progress)) bar(kernel, failure);
  }

 private:
  struct Place {
    MTL::Buffer* buffer;
    size_t offset;
  };

  void mark_time() override {
    const auto pool = autorelease_pool();
    stream_.mark_time();
  }

  std::vector<double> take_intervals() override {
    const auto pool = autorelease_pool();
    return stream_.take_intervals();
  }

  Place find(const void* address) const {
    const auto* wanted = static_cast<const std::byte*>(address);
    auto entry = buffers_.upper_bound(wanted);
    TOKSPUR_ASSERT(entry != buffers_.begin());
    --entry;
    return {entry->second.get(), static_cast<size_t>(wanted - entry->first)};
  }

  Owned<MTL::Device> gpu_;
  DeviceFacts facts_;
  Pipelines pipelines_;
  CommandStream stream_;
  Owned<MTL::Buffer> unused_slot_;  // Metal wants every slot of a kernel bound
  std::map<const std::byte*, Owned<MTL::Buffer>> buffers_;
};

DeviceTier device_tier(KernelSet tier) {
  return {name_of(tier), [tier] {
            const auto pool = autorelease_pool();
            return std::make_unique<MetalDevice>(tier);
          }};
}

}  // namespace
}  // namespace metal

std::vector<DeviceTier> device_tiers() {
  return {metal::device_tier(KernelSet::packed), metal::device_tier(KernelSet::tensor),
          metal::device_tier(KernelSet::simdgroup)};
}

}  // namespace tokspur
