#include "backend/gpu/matmuls.h"

#include <algorithm>
#include <string>

#include "backend/gpu/kernels/params.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

// Up to this many tokens, each threadgroup of a matmul totals their squares itself.
constexpr uint32_t kMostUntotalledTokens = 8;

// For a stack of experts, or a matrix that must give an expert's bytes.
Variant expert_variant(const MatrixPart& experts, Phase phase, uint32_t tokens, bool routed) {
  const Variant variant = experts.config.variant_for(experts.shape, phase, tokens);
  if (needs_warpgroups(variant)) return Variant::prefill_wide;
  if (phase == Phase::prefill || spec_of(variant).rounding != Rounding::unpacked) return variant;
  // Shared among the simdgroups of a threadgroup, such short rows would leave most of them idle.
  if (experts.shape.steps < kDecodeSimds) return Variant::serial8;
  return routed && variant != Variant::bulk8 ? Variant::decode8 : variant;
}

Variant variant_for(const MatrixPart& part, size_t index, uint32_t tokens, Phase phase,
                    const Route& route) {
  if (route.blocks != nullptr) return expert_variant(part, phase, route.expert_tokens, true);
  if (route.like != nullptr)
    return expert_variant(packed(*route.like).parts()[index], phase, tokens, false);
  return part.config.variant_for(part.shape, phase, tokens);
}

Work work_of(const MatrixPart& part, const MatmulArgs& a, const Route& route) {
  const double rows = route.blocks != nullptr ? route.slots : a.tokens;
  const double width = 1.0 * a.tiles * int{kTileRows};
  const double columns = 1.0 * part.arguments.steps * int{kTileColumns};
  const double matrices = std::min<double>(rows, route.experts);
  return {2 * rows * width * columns, matrices * width * part.arguments.steps *
                                              part.coding.stored_bytes() /
                                              part.coding.format->stored_rows +
                                          rows * (columns + a.rows) * sizeof(uint16_t)};
}

uint32_t staged_bytes(Variant variant, const WeightCoding& coding) {
  if (needs_warpgroups(variant))
    return sizeof(uint16_t) * kWarpgroupStages * spec_of(variant).tokens * kTileColumns;
  if (variant != Variant::bulk8) return 0;
  const WeightFormat& format = *coding.format;
  return BULK_DEPTH(format.bits) * kDecodeSimds * coding.stored_bytes() * kSlabRows /
         format.stored_rows;
}

// Into how many dispatches a grid is cut along y, if each row of it does at most `flops`.
uint32_t dispatches_for(const Grid& grid, double flops, const DeviceFacts& gpu) {
  const auto allowed = static_cast<uint32_t>(std::min<double>(gpu.dispatch_flops / flops, grid.y));
  return divide_up(grid.y, std::max(allowed, divide_up(kThreadgroupsPerCore * gpu.cores, grid.x)));
}

}  // namespace

std::string matmul_kernel(Variant variant, const WeightCoding& coding) {
  const VariantSpec& spec = spec_of(variant);
  return std::string(spec.name).append("_").append(
      spec.rounding == Rounding::unpacked ? coding.format->name : coding.slab_format());
}

std::string sorting_kernel(Variant variant, const WeightCoding& coding) {
  if (needs_warpgroups(variant)) return "transpose_activations";
  return "sort_activations_" + std::to_string(coding.slab_group());
}

uint32_t block_tokens_for(const Matrix& experts, Phase phase, uint32_t expert_tokens) {
  uint32_t tokens = kActivationTokens;
  for (const MatrixPart& part : packed(experts).parts())
    tokens = std::min(tokens, spec_of(expert_variant(part, phase, expert_tokens, true)).tokens);
  return tokens;
}

uint32_t steps_of(const Activations& activations) {
  return divide_up(activations.columns, kTileColumns);
}

Activations ActivationScratch::reserve(uint32_t tokens, uint32_t columns) {
  const uint32_t steps = divide_up(columns, kTileColumns);
  const size_t bytes =
      sizeof(uint16_t) * round_up(tokens, kActivationTokens) * steps * kTileColumns;
  return {by_width_.try_emplace(columns, memory_).first->second.reserve(bytes), tokens, columns};
}

struct Matmuls::Destination {
  MatmulOutcome outcome;
  Rows out;  // its address may point into a row, where a part's results start
  const float* bias = nullptr;
  Activations hidden;
  bool gelu = false;
  const void* squares = nullptr;
};

Activations Matmuls::gate_up(const Matrix& matrix, const Inputs& input, Phase phase,
                             const Route& route) {
  const uint32_t tokens = route.blocks != nullptr ? route.places : input.activations.tokens;
  const uint32_t width = matrix.rows() / route.experts;
  const Activations hidden = mixed(tokens, width);
  const bool gelu = matrix.activation == Activation::gelu;
  const std::span<const MatrixPart> parts = packed(matrix).parts();
  if (parts.size() == 1) {
    multiply(parts[0], 0, input, {.outcome = kGateAndUp, .hidden = hidden, .gelu = gelu}, phase,
             route);
  } else {
    const Rows gates = gates_.rows(tokens, width);
    multiply(parts[0], 0, input, {kStore, gates}, phase, route);
    multiply(parts[1], 1, input,
             {.outcome = kUpAfterGate, .out = gates, .hidden = hidden, .gelu = gelu}, phase, route);
  }
  return hidden;
}

void Matmuls::matmul(const Matrix& matrix, const Inputs& input, const Epilogue& epilogue,
                     Phase phase, const Route& route) {
  Destination to{epilogue.adds ? kAdd : kStore, epilogue.out};
  if (epilogue.bias != nullptr) to = {kStoreBiased, to.out, epilogue.bias->all().as<float>()};
  const std::span<const MatrixPart> parts = packed(matrix).parts();
  TOKSPUR_ASSERT(to.out.count == input.activations.tokens);
  TOKSPUR_ASSERT(
      to.out.width * route.experts == matrix.rows() ||
      (to.out.width < matrix.rows() && to.out.width % kSlabRows == 0 && parts.size() == 1));
  if (parts.size() == 1) {
    if (const Inputs next = defer_norm(epilogue, phase); next.squares != nullptr) {
      to = {kAddForNorm,      to.out, epilogue.next_norm->weight->all().as<float>(),
            next.activations, false,  next.squares};
    }
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    multiply(parts[i], i, input, to, phase, route);
    to.out.address += parts[i].rows;
    if (to.bias != nullptr) to.bias += parts[i].rows;
  }
}

Matmuls::Prepared Matmuls::prepare_input(uint32_t tokens, uint32_t columns) {
  prepared_ = {};  // in case the memory is refused
  prepared_ = {prepared_rows_.rows(tokens, columns), prepared_rounded_.reserve(tokens, columns)};
  return prepared_;
}

Inputs Matmuls::defer_norm(const Epilogue& to, Phase phase) {
  deferred_ = {};
  if (phase != Phase::decode || to.next_norm == nullptr || !to.next_norm->weight) return {};
  const Rows x = to.out;
  const Inputs inputs = {normalized_.reserve(x.count, x.width),
                         squares_.rows(x.count, x.width / 8 + 4).address,
                         {x.width / 32, static_cast<float>(x.width), to.next_norm->epsilon}};
  deferred_ = {to.next_norm, x, inputs};
  return inputs;
}

Inputs Matmuls::normalize(const Normed& in) {
  // That of a pass that was stopped is for another norm.
  if (const Deferred deferred = std::exchange(deferred_, {}); deferred.norm == &in.norm) {
    TOKSPUR_ASSERT(deferred.x.address == in.x.address && deferred.x.count == in.x.count);
    Inputs inputs = deferred.inputs;
    if (in.x.count <= kMostUntotalledTokens) return inputs;
    inputs.squares =
        static_cast<const float*>(inputs.squares) + size_t{in.x.count} * in.x.width / 8;
    device_.run("total_squares", {32, in.x.count}, inputs.norm,
                {deferred.inputs.squares, inputs.squares});
    inputs.norm.quads = 1;
    return inputs;
  }
  if (in.norm.weight == nullptr && in.x.address == prepared_.rows.address &&
      in.x.width == prepared_.rows.width) {
    return {{prepared_.rounded.memory, in.x.count, in.x.width}};
  }
  const Activations activations = normalized_.reserve(in.x.count, in.x.width);
  run_norm(in, activations.memory.address, {.steps = steps_of(activations)});
  return {activations};
}

void Matmuls::normalize(const Normed& in, const Epilogue& to, uint32_t column) {
  TOKSPUR_ASSERT(to.out.count == in.x.count && column + in.x.width <= to.out.width);
  run_norm(in, to.out.address + column, {.out_stride = to.out.width, .adds = to.adds});
}

void Matmuls::run_norm(const Normed& in, const void* to, NormArgs arguments) {
  const bool plain = in.norm.weight == nullptr;
  arguments.columns = in.x.width;
  arguments.epsilon = in.norm.epsilon;
  arguments.plain = plain;
  const Work work{.bytes = (arguments.out_stride != 0 ? 8.0 : 6.0) * in.x.count * in.x.width};
  device_.run(plain || arguments.out_stride != 0 ? "normalize_any" : "normalize_rows",
              {.threads = kNormThreads, .x = in.x.count, .work = work}, arguments,
              {in.x.address, plain ? nullptr : in.norm.weight->all().address, to});
}

void Matmuls::prepare(const MatrixPart& part, Variant variant, uint32_t tokens) {
  std::vector<std::string> kernels = {matmul_kernel(variant, part.coding)};
  if (spec_of(variant).reads_sorted) {
    kernels.push_back(sorting_kernel(variant, part.coding));
    MatmulArgs arguments{.weights = part.arguments};
    reserve_sorted(variant, arguments, tokens);
  }
  device_.build(kernels, {});
}

void Matmuls::store(const MatrixPart& part, const Activations& input, Rows out, Phase phase) {
  multiply(part, 0, {input}, {kStore, out}, phase, {});
}

// A tile that starts at the last token is read whole.
const void* Matmuls::reserve_sorted(Variant variant, MatmulArgs& arguments, uint32_t tokens) {
  arguments.sorted_tokens = needs_warpgroups(variant)
                                ? round_up(tokens, spec_of(variant).tokens)
                                : round_up(tokens + kSortTokens, kActivationTokens);
  constexpr size_t kStepBytes = kTileColumns * sizeof(uint16_t) + 4 * 2 * sizeof(float);
  return sorted_.reserve(kStepBytes * arguments.weights.steps * arguments.sorted_tokens).address;
}

const void* Matmuls::sort(const MatrixPart& part, Variant variant, const Activations& input,
                          const Route& route, MatmulArgs& arguments) {
  const bool routed = route.blocks != nullptr;
  const void* sorted = reserve_sorted(variant, arguments, routed ? route.places : input.tokens);
  device_.run(sorting_kernel(variant, part.coding),
              {.threads = kSortThreads,
               .x = arguments.weights.steps,
               .y = routed ? route.block_count : divide_up(input.tokens, kSortTokens),
               .work = {.bytes = 4.0 * (routed ? route.slots : input.tokens) * input.columns}},
              arguments, {input.memory.address, route.blocks, sorted});
  return sorted;
}

void Matmuls::multiply(const MatrixPart& part, size_t index, const Inputs& inputs,
                       const Destination& to, Phase phase, const Route& route) {
  const Activations& input = inputs.activations;
  TOKSPUR_ASSERT(part.arguments.steps == steps_of(input));
  TOKSPUR_ASSERT(inputs.squares == nullptr || phase == Phase::decode);
  const bool routed = route.blocks != nullptr;
  const Variant variant = variant_for(part, index, input.tokens, phase, route);
  const VariantSpec& spec = spec_of(variant);
  const Tiling tiling = tiling_of(variant, part.shape, phase);
  const Routing routing = route.reads_places ? kBlockPlaces : kBlockInputs;
  MatmulArgs arguments{
      .weights = part.arguments,
      .norm = inputs.norm,
      .tiles = part.tiles / route.experts,
      .rows = part.rows / route.experts,
      .tokens = input.tokens,
      .outcome = to.outcome,
      .out_stride = to.out.width,
      .aligned = reinterpret_cast<uintptr_t>(to.out.address) % 16 == 0 && to.out.width % 4 == 0,
      .hidden_steps = steps_of(to.hidden),
      .gelu = to.gelu,
      .routing = routed ? routing : kUnrouted,
      .experts = route.experts,
      .part_bits = tiling.part_bits};
  if (to.outcome != kGateAndUp && to.out.width < arguments.rows) {
    arguments.rows = to.out.width;
    arguments.tiles = to.out.width / kTileRows;
  }
  const void* activations =
      spec.reads_sorted ? sort(part, variant, input, route, arguments) : input.memory.address;
  const void* shared = route.shared != nullptr
                           ? packed(*route.shared).parts()[index].buffer->all().address
                           : nullptr;

  const uint32_t down = divide_up(arguments.tiles, tiling.tiles);
  Grid grid{32 * spec.simds, routed ? down : divide_up(input.tokens, spec.tokens),
            routed ? route.block_count : down, phase == Phase::prefill};
  grid.staged_bytes = staged_bytes(variant, part.coding);
  const Work work = work_of(part, arguments, route);
  const double flops_of_a_row = routed ? work.flops / route.slots * route.block_tokens
                                       : work.flops / arguments.tiles * tiling.tiles;
  const uint32_t height = grid.y;
  const std::string kernel = matmul_kernel(variant, part.coding);
  for (uint32_t left = dispatches_for(grid, flops_of_a_row, device_.facts()); left > 0; --left) {
    grid.y = (height - arguments.first_y) / left;
    grid.work = {work.flops * grid.y / height, work.bytes * grid.y / height};
    device_.run(
        kernel, grid, arguments,
        {part.buffer->all().address, activations, to.bias, to.out.address, to.hidden.memory.address,
         route.blocks, shared, to.squares != nullptr ? to.squares : inputs.squares});
    arguments.first_y += grid.y;
  }
}

}  // namespace tokspur
