// Device over Metal, on Apple silicon.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "backend/gpu/device.h"
#include "backend/gpu/metal/command_stream.h"
#include "backend/gpu/metal/pipelines.h"
#include "base/format.h"

namespace tokspur {
namespace metal {
namespace {

// With a display on, macOS may stop a command buffer that runs long. A long dispatch therefore has
// one to itself, and short ones share one up to this number.
constexpr uint32_t kDispatchesPerBatch = 64;

std::string system_version() {
  return NS::ProcessInfo::processInfo()->operatingSystemVersionString()->utf8String();
}

// From "Version 26.4.1 (Build 25E253)", whose words may be translated.
bool system_is_at_least(int major, int minor) {
  const std::string text = system_version();
  const size_t digits = std::min(text.find_first_of("0123456789"), text.size());
  std::pair<int, int> found;
  std::sscanf(text.c_str() + digits, "%d.%d", &found.first, &found.second);
  // To a program that was linked with an older SDK, every macOS from 26 on may call itself 16.
  return found.first == 16 || found >= std::pair(major, minor);
}

Owned<MTL::Device> gpu_for(Tier tier) {
  auto gpu = NS::TransferPtr(MTL::CreateSystemDefaultDevice());
  if (!gpu) throw NoSuchGpu("Metal offers no GPU");
  if (!gpu->supportsFamily(MTL::GPUFamilyApple7)) throw NoSuchGpu("it needs an M1 or later");
  if (!system_is_at_least(15, 0)) throw DeviceError("it needs macOS 15 or later");
  if (tier != Tier::simdgroup_matrices) {
    if (!gpu->supportsFamily(MTL::GPUFamilyApple10)) throw NoSuchGpu("it needs an M5 or later");
    if (!system_is_at_least(26, 4)) throw DeviceError("it needs macOS 26.4 or later");
  }
  return gpu;
}

std::string name_of(Tier tier) {
  constexpr std::array<const char*, 3> kNames = {"simdgroup matrices", "tensor operations",
                                                 "packed tensor operations"};
  return formatted("Metal {}", kNames[static_cast<size_t>(tier)]);
}

// Metal does not tell, so this is about the least that a chip of each class has.
uint32_t least_cores(const std::string& chip) {
  constexpr std::array<std::pair<const char*, uint32_t>, 3> kClasses = {
      {{"Ultra", 48}, {"Max", 24}, {"Pro", 14}}};
  for (const auto& [word, cores] : kClasses) {
    if (chip.find(word) != std::string::npos) return cores;
  }
  return 7;
}

// The addresses that it gives out are the GPU's, so that a page table can hold them.
class MetalDevice final : public Device {
 public:
  explicit MetalDevice(Tier tier)
      : gpu_(gpu_for(tier)),
        pipelines_(compile_pipelines(*gpu_.get(), tier)),
        stream_(*gpu_.get()),
        unused_slot_(new_buffer(0)) {
    const std::string chip = gpu_->name()->utf8String();
    facts_ = {.name = chip + ", " + name_of(tier),
              .driver = "macOS " + system_version(),
              .cores = least_cores(chip),
              .memory_bytes = gpu_->recommendedMaxWorkingSetSize(),
              .shares_host_memory = true,
              .has_packed_matmuls = tier == Tier::packed_operands,
              // Some 40 ms of a core on the oldest of these GPUs.
              .dispatch_flops = least_cores(chip) * 1e10};
  }

  const DeviceFacts& facts() const override { return facts_; }

  Slice allocate(size_t bytes) override {
    const auto pool = autorelease_pool();
    Owned<MTL::Buffer> buffer = new_buffer(bytes);
    auto* address =
        reinterpret_cast<std::byte*>(buffer->gpuAddress());  // NOLINT(performance-no-int-to-ptr)
    buffers_.emplace(address, std::move(buffer));
    return {address, bytes};
  }

  void release(Slice allocation) noexcept override {
    const auto pool = autorelease_pool();
    stream_.retire(std::move(buffers_.extract(allocation.address).mapped()));
  }

  void upload(Slice to, const void* from) override {
    if (to.bytes == 0) return;
    const auto pool = autorelease_pool();
    const Place place = find(to.address);
    if (stream_.idle()) {
      std::memcpy(place.on_host(), from, to.bytes);
      return;
    }
    Owned<MTL::Buffer> staged = new_buffer(to.bytes);
    std::memcpy(staged->contents(), from, to.bytes);
    stream_.copy(*place.buffer, place.offset, *staged.get(), 0, to.bytes);
    stream_.retire(std::move(staged));
  }

  void download(void* to, Slice from) override {
    finish();
    if (from.bytes > 0) std::memcpy(to, find(from.address).on_host(), from.bytes);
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
    const auto found = pipelines_.find(dispatch.kernel);
    TOKSPUR_ASSERT(found != pipelines_.end());
    const Grid& grid = dispatch.grid;
    if (grid.threads > found->second->maxTotalThreadsPerThreadgroup()) {
      throw DeviceError(
          formatted("{} cannot run {} threads together", dispatch.kernel, grid.threads));
    }
    MTL::ComputeCommandEncoder& encoder = stream_.compute();
    encoder.setComputePipelineState(found->second.get());
    encoder.setBytes(dispatch.arguments.data(), dispatch.arguments.size(), 0);
    for (size_t i = 0; i < dispatch.buffers.size(); ++i) {
      const Place place =
          dispatch.buffers[i] != nullptr ? find(dispatch.buffers[i]) : Place{unused_slot_.get(), 0};
      encoder.setBuffer(place.buffer, place.offset, i + 1);
    }
    encoder.dispatchThreadgroups(MTL::Size(grid.x, grid.y, 1), MTL::Size(grid.threads, 1, 1));
    if (grid.long_running || ++batch_dispatches_ == kDispatchesPerBatch) {
      stream_.commit();
      batch_dispatches_ = 0;
    }
  }

  void finish() override {
    const auto pool = autorelease_pool();
    batch_dispatches_ = 0;
    stream_.finish();
  }

 private:
  struct Place {
    MTL::Buffer* buffer;
    size_t offset;

    std::byte* on_host() const { return static_cast<std::byte*>(buffer->contents()) + offset; }
  };

  // Metal clears it.
  Owned<MTL::Buffer> new_buffer(size_t bytes) {
    Owned<MTL::Buffer> buffer;
    if (bytes <= gpu_->maxBufferLength()) {
      buffer = NS::TransferPtr(
          gpu_->newBuffer(std::max<size_t>(bytes, 64), MTL::ResourceStorageModeShared));
    }
    if (!buffer)
      throw MemoryError(formatted("Metal refused a buffer of {}", formatted_bytes(bytes)));
    stream_.make_resident(*buffer.get());
    return buffer;
  }

  Place find(const void* address) const {
    const auto* wanted = static_cast<const std::byte*>(address);
    auto entry = buffers_.upper_bound(wanted);
    TOKSPUR_ASSERT(entry != buffers_.begin());
    --entry;
    return {entry->second.get(), static_cast<size_t>(wanted - entry->first)};
  }

  Owned<MTL::Device> gpu_;
  Pipelines pipelines_;
  CommandStream stream_;
  Owned<MTL::Buffer> unused_slot_;  // Metal wants every slot of a kernel bound
  std::map<const std::byte*, Owned<MTL::Buffer>> buffers_;
  uint32_t batch_dispatches_ = 0;
  DeviceFacts facts_;
};

DeviceTier route_for(Tier tier) {
  return {name_of(tier), [tier] {
            const auto pool = autorelease_pool();
            return std::make_unique<MetalDevice>(tier);
          }};
}

}  // namespace
}  // namespace metal

std::vector<DeviceTier> device_tiers() {
  return {metal::route_for(metal::Tier::packed_operands),
          metal::route_for(metal::Tier::tensor_operations),
          metal::route_for(metal::Tier::simdgroup_matrices)};
}

}  // namespace tokspur
