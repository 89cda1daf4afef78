#include "backend/gpu/matmuls.h"

#include <string>

#include "backend/gpu/kernels/params.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

// `tiles` are one expert's.
MatmulLaunch routed_launch(uint32_t tiles, uint32_t steps, const Route& route, Phase phase) {
  if (phase == Phase::decode && steps < kDecodeSimds)
    return {"short_", {32 * kShortSimds, divide_up(tiles, kShortSimds), route.block_count}};
  if (phase == Phase::decode) return {"decode8_", {32 * kDecodeSimds, tiles, route.block_count}};
  return {"prefill_wide_",
          {32 * kPrefillSimds, divide_up(tiles, kPrefillSimds * kPrefillWideTiles),
           route.block_count, true}};
}

}  // namespace

GpuActivations ActivationScratch::reserve(uint32_t tokens, uint32_t columns) {
  const uint32_t steps = divide_up(columns, kTileColumns);
  const size_t bytes =
      sizeof(uint16_t) * round_up(tokens, kActivationTokens) * steps * kTileColumns;
  return {by_width_.try_emplace(columns, backend_).first->second.reserve(bytes), tokens, steps};
}

struct Matmuls::Destination {
  MatmulOutcome outcome;
  Rows out;  // its address may point into a row, where a part's results start
  const float* bias = nullptr;
  GpuActivations hidden;
};

void Matmuls::project(const Projection& projection, Rows x, Rows out, Phase phase) {
  const float* bias = projection.bias ? projection.bias->all().as<float>() : nullptr;
  multiply_parts(*projection.matrix, normalize(projection.norm, x),
                 {bias != nullptr ? kStoreBiased : kStore, out, bias}, phase);
}

GpuActivations Matmuls::gate_up(const Matrix& matrix, const GpuActivations& input, Phase phase,
                                const Route& route) {
  const uint32_t tokens = route.blocks != nullptr ? route.places : input.tokens;
  const uint32_t width = matrix.rows() / route.experts;
  const GpuActivations hidden = mixed(tokens, width);
  if (packed(matrix).parts().size() == 1) {
    multiply(matrix, 0, input, {.outcome = kGateAndUp, .hidden = hidden}, phase, route);
  } else {
    const Rows gates = gates_.rows(tokens, width);
    multiply(matrix, 0, input, {kStore, gates}, phase, route);
    multiply(matrix, 1, input, {.outcome = kUpAfterGate, .out = gates, .hidden = hidden}, phase,
             route);
  }
  return hidden;
}

void Matmuls::store(const Matrix& matrix, const GpuActivations& input, Rows out, Phase phase,
                    const Route& route) {
  multiply_parts(matrix, input, {kStore, out}, phase, route);
}

void Matmuls::add(const Matrix& matrix, const GpuActivations& input, Rows x, Phase phase) {
  multiply_parts(matrix, input, {kAdd, x}, phase);
}

GpuActivations Matmuls::normalize(const Norm& norm, Rows x) {
  const GpuActivations activations = normalized_.reserve(x.count, x.width);
  run_norm(norm, x, activations, 0);
  return activations;
}

void Matmuls::normalize(const Norm& norm, Rows x, Rows out, uint32_t column) {
  TOKSPUR_ASSERT(out.count == x.count && column + x.width <= out.width);
  run_norm(norm, x, {out.slice().part(sizeof(float) * column, 0)}, out.width);
}

void Matmuls::run_norm(const Norm& norm, Rows x, const GpuActivations& to, uint32_t out_stride) {
  const bool plain = norm.weight == nullptr;
  device_.run(plain || out_stride != 0 ? "normalize_any" : "normalize_rows",
              {kNormThreads, x.count}, NormArgs{x.width, to.steps, norm.epsilon, plain, out_stride},
              {x.address, plain ? nullptr : norm.weight->all().address, to.memory.address});
}

void Matmuls::multiply(const Matrix& matrix, size_t part_index, const GpuActivations& input,
                       const Destination& to, Phase phase, const Route& route) {
  const MatrixPart& part = packed(matrix).parts()[part_index];
  TOKSPUR_ASSERT(part.arguments.steps == input.steps);
  const Routing routing = route.reads_places ? kBlockPlaces : kBlockInputs;
  const MatmulArgs arguments{
      .weights = part.arguments,
      .tiles = part.tiles / route.experts,
      .rows = part.rows / route.experts,
      .tokens = input.tokens,
      .outcome = to.outcome,
      .out_stride = to.out.width,
      .aligned = reinterpret_cast<uintptr_t>(to.out.address) % 16 == 0 && to.out.width % 4 == 0,
      .hidden_steps = to.hidden.steps,
      .routing = route.blocks != nullptr ? routing : kUnrouted,
      .experts = route.experts};
  MatmulLaunch launch = route.blocks != nullptr
                            ? routed_launch(arguments.tiles, input.steps, route, phase)
                            : launch_for(route.as_if_routed ? KernelConfig() : part.plan, phase,
                                         input.tokens, part.tiles, device_.facts().cores);
  const void* shared = route.shared != nullptr
                           ? packed(*route.shared).parts()[part_index].buffer->all().address
                           : nullptr;
  device_.run(launch.kernel_prefix.append(part.coding.format->name), launch.grid, arguments,
              {part.buffer->all().address, input.memory.address, to.bias, to.out.address,
               to.hidden.memory.address, route.blocks, shared});
}

void Matmuls::multiply_parts(const Matrix& matrix, const GpuActivations& input, Destination to,
                             Phase phase, const Route& route) {
  TOKSPUR_ASSERT(to.out.width * route.experts == matrix.rows() && to.out.count == input.tokens);
  const std::span<const MatrixPart> parts = packed(matrix).parts();
  for (size_t i = 0; i < parts.size(); ++i) {
    multiply(matrix, i, input, to, phase, route);
    to.out.address += parts[i].rows;
    if (to.bias != nullptr) to.bias += parts[i].rows;
  }
}

}  // namespace tokspur
