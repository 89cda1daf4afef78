#include "backend/gpu/delta_net.h"

#include <span>

#include "backend/gpu/matmuls.h"

namespace tokspur {

static_assert(kDeltaDim == DeltaNetShape::kHeadDim && kDeltaTaps == DeltaNetShape::kTaps);

DeltaNetCall::DeltaNetCall(Device& device, MixerScratch& scratch, const DeltaNet& layer,
                           Rows projected, uint32_t longest, const Activations& mixed)
    : device_(device),
      scratch_(scratch),
      layer_(layer),
      projected_(projected),
      mixed_(mixed),
      at_once_(longest <= kStepTokens),
      readers_(
          scratch.readers.reserve(sizeof(uint32_t) * kDispatchSegments * layer.shape.key_heads)) {
  if (!at_once_) outputs_ = scratch.sums.rows(projected.count, layer.shape.value_heads * kDeltaDim);
}

void DeltaNetCall::step(uint32_t first_row, uint32_t rows, Slice state, StateUpdate update) {
  states_[waiting_.count] = state.address;
  waiting_.of[waiting_.count++] = arguments(first_row, rows, update);
  if (waiting_.count == kDispatchSegments) flush();
}

void DeltaNetCall::flush() {
  if (waiting_.count == 0) return;
  if (at_once_) {
    step_at_once();
  } else {
    convolve_and_recur();
  }
  waiting_ = {};
  states_ = {};
}

// For each value of the state, a token takes a decay and three multiply-adds.
Work DeltaNetCall::recurrence_work() const {
  const DeltaNetShape& shape = layer_.shape;
  const double rows = row_count(waiting_);
  const double width = 1.0 * shape.value_heads * DeltaNetShape::kHeadDim;
  Work work = {7 * rows * width * DeltaNetShape::kHeadDim, 4 * rows * (shape.channels() + width)};
  for (const DeltaNetArgs& a : std::span(waiting_.of, waiting_.count))
    work.bytes += static_cast<double>(shape.matrix_bytes() * (1 + a.advance));
  return work;
}

void DeltaNetCall::step_at_once() {
  device_.run("step_delta_net",
              {kStepThreads, waiting_.count, layer_.shape.value_heads, false, recurrence_work()},
              waiting_,
              {states_[0], states_[1], states_[2], states_[3], projected_.address,
               address_or_null(layer_.convolution), address_or_null(layer_.decay_rate),
               address_or_null(layer_.decay_bias), address_or_null(layer_.output_norm.weight),
               readers_.address, mixed_.memory.address});
}

void DeltaNetCall::convolve_and_recur() {
  const DeltaNetShape& shape = layer_.shape;
  const uint32_t rows = row_count(waiting_);
  const Rows convolved = scratch_.heads.rows(projected_.count, shape.channels());
  const Rows gates = scratch_.factors.rows(projected_.count, 4 * shape.value_heads);
  device_.run("convolve", head_grid(shape.channels() / kDeltaDim, rows, size_t{8} * kDeltaDim),
              waiting_,
              {states_[0], states_[1], states_[2], states_[3], projected_.address,
               address_or_null(layer_.convolution), address_or_null(layer_.decay_rate),
               address_or_null(layer_.decay_bias), convolved.address, gates.address});
  device_.run("recur",
              {kRecurrenceThreads, waiting_.count * kDeltaDim / kRecurrenceRows, shape.value_heads,
               true, recurrence_work()},
              waiting_,
              {states_[0], states_[1], states_[2], states_[3], projected_.address,
               convolved.address, gates.address, outputs_.address});
}

void DeltaNetCall::finish() {
  flush();
  if (at_once_) return;
  device_.run("gate_heads",
              head_grid(layer_.shape.value_heads, projected_.count, size_t{10} * kDeltaDim),
              arguments(0, projected_.count, StateUpdate::keep),
              {projected_.address, outputs_.address, address_or_null(layer_.output_norm.weight),
               mixed_.memory.address});
}

DeltaNetArgs DeltaNetCall::arguments(uint32_t first_row, uint32_t rows, StateUpdate update) const {
  return {.first_row = first_row,
          .tokens = rows,
          .key_heads = layer_.shape.key_heads,
          .value_heads = layer_.shape.value_heads,
          .tiled_heads = layer_.shape.order == HeadOrder::tiled,
          .channels = layer_.shape.channels(),
          .width = layer_.shape.projected_width(),
          .advance = update == StateUpdate::advance,
          .out_steps = steps_of(mixed_),
          .sigmoid_gate = layer_.gate == OutputGate::sigmoid,
          .epsilon = layer_.output_norm.epsilon};
}

}  // namespace tokspur
