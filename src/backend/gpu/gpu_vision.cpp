#include "backend/gpu/gpu_vision.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/gpu/kernels/params.h"
#include "backend/gpu/matmuls.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

static_assert(kPatchPixels == kPatchSide && kPatchThreads * 8 == kPatchValues);
static_assert(kKvBlockTokens == PatchRange::kAlignment);

PatchArgs patch_arguments(PatchRange range) {
  return {range.grid_rows, range.grid_columns, range.first, range.count};
}

// Heads are padded to the sizes of one of the two attention kernels.
PatchHeadArgs head_arguments(VisionHeads heads, uint32_t patches) {
  const bool narrow = heads.dim <= 64;
  const uint32_t key_dims = narrow ? 64 : 96;
  const uint32_t value_dims = narrow ? 64 : VisionHeads::kMaxDim;
  return {.heads = heads.count,
          .dim = heads.dim,
          .key_dims = key_dims,
          .block_chunks = 4 * (2 * key_dims + value_dims),
          .blocks = divide_up(patches, kKvBlockTokens),
          .score_scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(heads.dim))};
}

// For a kernel that moves so many bytes for each value of the rows.
Work work_on(Rows x, double bytes) { return {.bytes = bytes * x.count * x.width}; }

class GpuVision final : public VisionOperators {
 public:
  GpuVision(DeviceMemory& memory, Device& device, Autotuning& autotuning)
      : memory_(memory), device_(device), autotuning_(autotuning) {}

  std::unique_ptr<Matrix> load_matrix(const Tensor& tensor) override {
    return autotuning_.configured(PackedMatrix::stack(memory_, device_, {&tensor, 1}));
  }

  MatmulInput cut_patches(Slice pixels, const PixelScaling& scaling, PatchRange range) override {
    const Activations out = results_.reserve(range.count, kPatchValues);
    CutPatchesArgs arguments{.patches = patch_arguments(range)};
    std::ranges::copy(scaling.scales, arguments.scales);
    std::ranges::copy(scaling.offsets, arguments.offsets);
    device_.run("cut_patches",
                {kPatchThreads, range.count, 1, false, {.bytes = 2.5 * range.count * kPatchValues}},
                arguments, {pixels.address, out.memory.address});
    return out;
  }

  void add_positions(const Buffer& table, uint32_t side, PatchRange range, Rows x) override {
    device_.run("add_patch_positions", {kPatchRowThreads, x.count, 1, false, work_on(x, 8)},
                PatchPositionArgs{patch_arguments(range), side, x.width},
                {table.all().address, x.address});
  }

  MatmulInput layer_norm(const LayerNorm& norm, Rows x, uint32_t joined) override {
    const Activations out = results_.reserve(x.count / joined, x.width * joined);
    device_.run("layer_norm",
                {32 * kLayerNormRows, divide_up(x.count, kLayerNormRows), 1, false, work_on(x, 6)},
                LayerNormArgs{x.count, x.width, joined, steps_of(out), norm.epsilon},
                {x.address, norm.shift->all().address, norm.weight->all().address,
                 norm.bias->all().address, out.memory.address});
    return out;
  }

  MatmulInput gelu(GeluForm form, const Buffer& bias, Rows x) override {
    const Activations out = results_.reserve(x.count, x.width);
    device_.run(
        "biased_gelu",
        {kPatchRowThreads, divide_up(x.width / 8, kPatchRowThreads), x.count, false, work_on(x, 6)},
        GeluArgs{x.width, steps_of(out), form == GeluForm::exact},
        {x.address, bias.all().address, out.memory.address});
    return out;
  }

  size_t stored_bytes(VisionHeads heads, uint32_t patches) const override {
    const PatchHeadArgs layout = head_arguments(heads, patches);
    return size_t{16} * layout.heads * layout.blocks * layout.block_chunks;
  }

  void store_heads(const VisionAttention& layer, Rows projected, PatchRange range,
                   Slice stored) override {
    PatchHeadArgs arguments = head_arguments(layer.heads, range.total());
    arguments.patches = patch_arguments(range);
    device_.run("store_patch_heads",
                {kPatchRowThreads, layer.heads.count, divide_up(range.count, kKvBlockTokens), false,
                 work_on(projected, 6)},
                arguments,
                {projected.address, layer.bias->all().address, layer.inv_freq->all().address,
                 stored.address});
  }

  // The heads are cut into dispatches that stay within the GPU's limit of work.
  MatmulInput attend(VisionHeads heads, Slice stored, PatchRange range) override {
    const Activations out = results_.reserve(range.count, heads.width());
    PatchHeadArgs arguments = head_arguments(heads, range.total());
    arguments.patches = patch_arguments(range);
    arguments.out_steps = steps_of(out);
    const DeviceFacts& gpu = device_.facts();
    const uint32_t rows = PATCH_ATTENTION_ROWS(gpu.kernels == KernelSet::cuda);
    const Work each = {4.0 * range.count * range.total() * heads.dim,
                       4.0 * (range.count + range.total()) * heads.dim};
    const auto most =
        static_cast<uint32_t>(std::clamp<double>(gpu.dispatch_flops / each.flops, 1, heads.count));
    for (uint32_t left = divide_up(heads.count, most); left > 0; --left) {
      const uint32_t count = (heads.count - arguments.first_head) / left;
      const Work work = {each.flops * count, each.bytes * count};
      device_.run(arguments.key_dims == 64 ? "attend_patches_64" : "attend_patches_80",
                  {32 * kPatchAttentionSimds, divide_up(range.count, rows), count, true, work},
                  arguments, {stored.address, out.memory.address});
      arguments.first_head += count;
    }
    return out;
  }

 private:
  VisionMemory memory_;
  Device& device_;
  Autotuning& autotuning_;
  ActivationScratch results_{memory_};
};

}  // namespace

std::unique_ptr<VisionOperators> make_gpu_vision(DeviceMemory& memory, Device& device,
                                                 Autotuning& autotuning) {
  return std::make_unique<GpuVision>(memory, device, autotuning);
}

}  // namespace tokspur
