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
};

Activations Matmuls::gate_up(const Matrix& matrix, const Activations& input, Phase phase,
                             const Route& route) {
  const uint32_t tokens = route.blocks != nullptr ? route.places : input.tokens;
  const uint32_t width = matrix.rows() / route.experts;
  const Activations hidden = mixed(tokens, width);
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

void Matmuls::matmul(const Matrix& matrix, const Activations& input, const Epilogue& epilogue,
                     Phase phase, const Route& route) {
  Destination to{epilogue.adds ? kAdd : kStore, epilogue.out};
  if (epilogue.bias != nullptr) to = {kStoreBiased, to.out, epilogue.bias->all().as<float>()};
  TOKSPUR_ASSERT(to.out.width * route.experts == matrix.rows() && to.out.count == input.tokens);
  const std::span<const MatrixPart> parts = packed(matrix).parts();
  for (size_t i = 0; i < parts.size(); ++i) {
    multiply(matrix, i, input, to, phase, route);
    to.out.address += parts[i].rows;
    if (to.bias != nullptr) to.bias += parts[i].rows;
  }
}

Activations Matmuls::normalize(const Normed& in) {
  const Activations activations = normalized_.reserve(in.x.count, in.x.width);
  run_norm(in, activations.memory.address, {.steps = steps_of(activations)});
  return activations;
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
  device_.run(plain || arguments.out_stride != 0 ? "normalize_any" : "normalize_rows",
              {kNormThreads, in.x.count}, arguments,
              {in.x.address, plain ? nullptr : in.norm.weight->all().address, to});
}

void Matmuls::multiply(const Matrix& matrix, size_t part_index, const Activations& input,
                       const Destination& to, Phase phase, const Route& route) {
  const MatrixPart& part = packed(matrix).parts()[part_index];
  TOKSPUR_ASSERT(part.arguments.steps == steps_of(input));
  const Routing routing = route.reads_places ? kBlockPlaces : kBlockInputs;
  const MatmulArgs arguments{
      .weights = part.arguments,
      .tiles = part.tiles / route.experts,
      .rows = part.rows / route.experts,
      .tokens = input.tokens,
      .outcome = to.outcome,
      .out_stride = to.out.width,
      .aligned = reinterpret_cast<uintptr_t>(to.out.address) % 16 == 0 && to.out.width % 4 == 0,
      .hidden_steps = steps_of(to.hidden),
      .routing = route.blocks != nullptr ? routing : kUnrouted,
      .experts = route.experts};
  MatmulLaunch launch = route.blocks != nullptr
                            ? routed_launch(arguments.tiles, steps_of(input), route, phase)
                            : launch_for(route.as_if_routed ? KernelConfig() : part.plan, phase,
                                         input.tokens, part.tiles, device_.facts().cores);
  const void* shared = route.shared != nullptr
                           ? packed(*route.shared).parts()[part_index].buffer->all().address
                           : nullptr;
  device_.run(launch.kernel_prefix.append(part.coding.format->name), launch.grid, arguments,
              {part.buffer->all().address, input.memory.address, to.bias, to.out.address,
               to.hidden.memory.address, route.blocks, shared});
}

}  // namespace tokspur
