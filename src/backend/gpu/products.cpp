#include "backend/gpu/products.h"

#include <string>

#include "backend/gpu/kernels/params.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

struct ProductVariant {
  std::string kernel_prefix;
  Grid grid;
};

// The variants of one phase give the same bytes, so the choice may follow the token count.
ProductVariant decode_variant(const MatrixPart& part, uint32_t tokens) {
  TOKSPUR_ASSERT(tokens <= kMaxDecodeRows);
  constexpr uint32_t kThreads = 32 * kDecodeSimds;
  if (tokens <= 8) return {"decode8_", {kThreads, part.tiles}};
  if (tokens <= 16) return {"decode16_", {kThreads, part.tiles}};
  return {"decode32_", {kThreads, divide_up(part.tiles, 2) * divide_up(tokens, 32)}};
}

ProductVariant prefill_variant(const MatrixPart& part, uint32_t tokens, uint32_t cores) {
  const uint32_t across = divide_up(tokens, kOperandTokens);
  const uint32_t wide = divide_up(part.tiles, kPrefillSimds * kPrefillWideTiles);
  // Measured on an H100: with fewer than two wide threadgroups for each core, narrow ones win.
  if (across * wide >= 2 * cores)
    return {"prefill_wide_", {32 * kPrefillSimds, across, wide, true}};
  return {"prefill_narrow_",
          {32 * kPrefillSimds, across, divide_up(part.tiles, kPrefillSimds), true}};
}

}  // namespace

struct Products::Destination {
  Outcome outcome;
  Rows out;  // its address may point into a row, where a part's results start
  const float* bias = nullptr;
  Operand hidden;
};

void Products::project(const Projection& projection, Rows x, Rows out, Phase phase) {
  const float* bias = projection.bias ? projection.bias->all().as<float>() : nullptr;
  multiply_parts(*projection.matrix, normalize(projection.norm, x),
                 {bias != nullptr ? kStoreBiased : kStore, out, bias}, phase);
}

Operand Products::gate_up(const FeedForward& layer, Rows x, Phase phase) {
  const Operand input = normalize(layer.norm, x);
  const Operand hidden = mixed(x.count, layer.gate_up->rows());
  const std::span<const MatrixPart> parts = packed(*layer.gate_up).parts();
  if (parts.size() == 1) {
    multiply(parts[0], input, {.outcome = kGateAndUp, .hidden = hidden}, phase);
  } else {
    const Rows gates = gates_.rows(x.count, layer.gate_up->rows());
    multiply(parts[0], input, {kStore, gates}, phase);
    multiply(parts[1], input, {.outcome = kUpAfterGate, .out = gates, .hidden = hidden}, phase);
  }
  return hidden;
}

void Products::add(const Matrix& matrix, const Operand& input, Rows x, Phase phase) {
  multiply_parts(matrix, input, {kAdd, x}, phase);
}

Operand Products::reserve(ScratchByWidth& scratch, uint32_t tokens, uint32_t columns) {
  const uint32_t steps = divide_up(columns, kTileColumns);
  const size_t bytes = sizeof(uint16_t) * round_up(tokens, kOperandTokens) * steps * kTileColumns;
  return {scratch.try_emplace(columns, backend_).first->second.reserve(bytes), tokens, steps};
}

Operand Products::normalize(const Norm& norm, Rows x) {
  const Operand operand = reserve(normalized_, x.count, x.width);
  device_.run("normalize_rows", {kNormThreads, x.count},
              NormArgs{x.width, operand.steps, norm.epsilon},
              {x.address, norm.gain->all().address, operand.memory.address});
  return operand;
}

void Products::multiply(const MatrixPart& part, const Operand& input, const Destination& to,
                        Phase phase) {
  TOKSPUR_ASSERT(part.steps == input.steps);
  const ProductArgs arguments{
      .tiles = part.tiles,
      .steps = part.steps,
      .rows = part.rows,
      .halves = part.halves,
      .tokens = input.tokens,
      .outcome = to.outcome,
      .out_stride = to.out.width,
      .aligned = reinterpret_cast<uintptr_t>(to.out.address) % 16 == 0 && to.out.width % 4 == 0,
      .hidden_steps = to.hidden.steps};
  ProductVariant variant = phase == Phase::decode
                               ? decode_variant(part, input.tokens)
                               : prefill_variant(part, input.tokens, device_.facts().cores);
  device_.run(variant.kernel_prefix.append(part.format->name), variant.grid, arguments,
              {part.buffer->all().address, input.memory.address, to.bias, to.out.address,
               to.hidden.memory.address});
}

void Products::multiply_parts(const Matrix& matrix, const Operand& input, Destination to,
                              Phase phase) {
  TOKSPUR_ASSERT(to.out.width == matrix.rows() && to.out.count == input.tokens);
  for (const MatrixPart& part : packed(matrix).parts()) {
    multiply(part, input, to, phase);
    to.out.address += part.rows;
    if (to.bias != nullptr) to.bias += part.rows;
  }
}

}  // namespace tokspur
