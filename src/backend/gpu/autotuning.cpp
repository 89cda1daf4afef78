#include "backend/gpu/autotuning.h"

#include <algorithm>
#include <limits>
#include <map>

#include "backend/gpu/matmuls.h"
#include "base/format.h"

namespace tokspur {
namespace {

// Variants whose kernels are barred are left out, unless a phase would have none. Running those
// then tells why they are barred.
MatmulShape shape_of(const MatrixPart& part, const Device& device) {
  const WeightCoding& coding = part.coding;
  const DeviceFacts& gpu = device.facts();
  const bool is_slab = !coding.slab_format().empty();
  MatmulShape shape{
      .name = formatted(
          "{}{}{} {}x{}", coding.format->name,
          coding.extended ? (coding.format->factors == kAffine ? "/32" : "/extended") : "",
          is_slab && coding.halves && coding.format->factors == kAffine ? "/half" : "",
          part.tiles * kTileRows, part.arguments.steps * kTileColumns),
      .tiles = part.tiles,
      .steps = part.arguments.steps,
      .kernels = gpu.kernels,
      .cores = gpu.cores,
      .offered = variants_in(gpu, is_slab)};
  MatmulShape working = shape;
  std::erase_if(working.offered, [&](Variant variant) {
    return device.is_barred(matmul_kernel(variant, coding)) ||
           (spec_of(variant).reads_sorted && device.is_barred(sorting_kernel(variant, coding)));
  });
  const bool works =
      !offered_for(working, Phase::decode).empty() && !offered_for(working, Phase::prefill).empty();
  return works ? working : shape;
}

// Multiplies copies of a part in turn, so that the weights come from memory and not from a cache,
// as they do in a model.
class MatmulTimer {
 public:
  MatmulTimer(DeviceMemory& memory, Device& device, const MatrixPart& part)
      : device_(device),
        matmuls_(memory, device),
        results_(memory),
        tiles_(std::min(part.tiles, kMostTiles)),
        columns_(part.arguments.steps * kTileColumns) {
    const Slice weights =
        part.buffer->all().part(0, part.buffer->all().bytes / part.tiles * tiles_);
    const size_t count = std::clamp<size_t>((size_t{256} << 20) / weights.bytes, 1, 16);
    while (copies_.size() < count) {
      copies_.push_back({.coding = part.coding,
                         .arguments = part.arguments,
                         .buffer = memory.allocate(weights.bytes, Use::scratch),
                         .shape = part.shape});
      memory.copy(copies_.back().buffer->all(), weights);
    }
  }

  double seconds(Variant variant, Phase phase, uint32_t tokens) {
    const double flops = flops_per_tile(tokens) * tiles_for(tokens);
    if (best_rate_ > 0 && flops / best_rate_ > kLongestSeconds)
      return std::numeric_limits<double>::infinity();
    const bool is_cold = repeats_.empty();
    // One count for all the variants, so that the start of a sample weighs the same on each.
    int& repeats = repeats_[{phase, tokens}];
    if (repeats == 0) {
      const double once = time(variant, phase, tokens, 1);
      repeats = static_cast<int>(std::clamp(kSampleSeconds / once, 1.0, 64.0));
      if (repeats == 1 && !is_cold) return noted(flops, once);
    }
    // The GPU has idled while this matrix was packed, and its clock takes a while to rise.
    double busy = 0;
    for (int i = 0; is_cold && i < kMostWarmUps && busy < kWarmUpSeconds; ++i)
      busy += time(variant, phase, tokens, repeats);
    return noted(flops, time(variant, phase, tokens, repeats) / repeats);
  }

 private:
  // More rows than these add only time, and memory for the results.
  static constexpr uint32_t kMostTiles = 4096;
  static constexpr uint32_t kMostResults = 32 << 20;
  static constexpr double kSampleSeconds = 0.002;
  static constexpr double kWarmUpSeconds = 0.1;
  static constexpr int kMostWarmUps = 100;
  static constexpr double kLongestSeconds = 0.1;

  double flops_per_tile(uint32_t tokens) const { return 2.0 * columns_ * tokens * int{kTileRows}; }

  // No more than one dispatch may hold, in whole threadgroups of any variant.
  uint32_t tiles_for(uint32_t tokens) const {
    const double most = std::min(device_.facts().dispatch_flops / flops_per_tile(tokens),
                                 1.0 * kMostResults / (tokens * kTileRows));
    return std::min(tiles_, std::max(static_cast<uint32_t>(most) / 16, 1U) * 16);
  }

  double noted(double flops, double seconds) {
    best_rate_ = std::max(best_rate_, flops / seconds);
    return seconds;
  }

  double time(Variant variant, Phase phase, uint32_t tokens, int repeats) {
    for (MatrixPart& copy : copies_) {
      copy.tiles = tiles_for(tokens);
      copy.rows = copy.tiles * kTileRows;
      copy.config.variants.fill(variant);
    }
    const Activations input = matmuls_.mixed(tokens, columns_);
    const Rows out = results_.rows(tokens, copies_[0].rows);
    matmuls_.prepare(copies_[0], variant, tokens);
    return device_.seconds_of([&] {
      for (int i = 0; i < repeats; ++i)
        matmuls_.store(copies_[next_copy_++ % copies_.size()], input, out, phase);
    });
  }

  Device& device_;
  Matmuls matmuls_;
  Scratch results_;
  uint32_t tiles_;
  uint32_t columns_;
  std::vector<MatrixPart> copies_;
  size_t next_copy_ = 0;
  std::map<std::pair<Phase, uint32_t>, int> repeats_;
  double best_rate_ = 0;  // in operations a second
};

}  // namespace

std::unique_ptr<Matrix> Autotuning::configured(std::unique_ptr<PackedMatrix> matrix) {
  for (MatrixPart& part : matrix->parts()) {
    part.shape = shape_of(part, device_);
    std::optional<MatmulTimer> timer;
    const Stopwatch stopwatch = [&](Variant variant, Phase phase, uint32_t tokens) {
      if (!timer) timer.emplace(memory_, device_, part);
      return timer->seconds(variant, phase, tokens);
    };
    if (autotuner_) part.config = autotuner_(part.shape, stopwatch);
    const Rounding decode = part.config.rounding(part.shape, Phase::decode);
    if (decode == Rounding::unpacked) continue;
    roundings_.insert(formatted("{} {} {}", part.shape.name, name_of(decode),
                                name_of(part.config.rounding(part.shape, Phase::prefill))));
  }
  return matrix;
}

std::string Autotuning::numerics() const {
  std::string text;
  for (const std::string& line : roundings_) text += "; " + line;
  return text;
}

}  // namespace tokspur
