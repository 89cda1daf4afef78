#include "model/layer_stack.h"

namespace tokspur {

LayerStack::LayerStack(Backend& backend, std::span<const Layer> layers)
    : backend_(backend), layers_(layers), projected_scratch_(backend), kept_scratch_(backend) {
  size_t state_offset = 0;
  for (const Layer& layer : layers) {
    const DeltaNet* mixer = std::get_if<DeltaNet>(&layer.mixer);
    recurrent_.push_back({mixer, recurrent_count_, state_offset});
    if (mixer == nullptr) continue;
    ++recurrent_count_;
    recurrent_width_ = mixer->shape.projected_width();
    state_offset += mixer->shape.state_bytes();
  }
}

bool LayerStack::run(Rows x, const Pass& pass, const Visitor& visit, Rows kept) {
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (visit && !visit(i, x)) return false;
    run_layer(i, x, pass, kept);
  }
  return !visit || visit(layers_.size(), x);
}

// Each norm is the prologue of the matmul after it, and each residual the epilogue of the one
// before it.
void LayerStack::run_layer(size_t index, Rows x, const Pass& pass, Rows kept) {
  const Layer& layer = layers_[index];
  const Recurrent& recurrent = recurrent_[index];
  const Rows projected = recurrent.mixer != nullptr && kept.count > 0
                             ? kept_rows(kept, recurrent)
                             : projected_scratch_.rows(x.count, layer.input.matrix->rows());

  backend_.project(layer.input, x, projected, pass.phase);
  if (const Attention* attention = std::get_if<Attention>(&layer.mixer)) {
    const Activations mixed = backend_.attention(*attention, projected, pass);
    backend_.matmul(*attention->output, mixed, Epilogue::add_to(x), pass.phase);
  } else {
    const Activations mixed =
        backend_.delta_net(*recurrent.mixer, projected, pass, recurrent.state_offset);
    backend_.matmul(*recurrent.mixer->output, mixed, Epilogue::add_to(x), pass.phase);
  }
  add_feed_forward(backend_, layer.feed_forward, x, pass.phase);
}

void add_feed_forward(Operators& operators, const FeedForward& layer, Rows x, Phase phase) {
  if (layer.experts) return operators.moe(layer, x, x, phase);
  const Activations inner =
      operators.gated_matmul(*layer.gate_up, Normed{layer.norm, x}, *layer.down, phase);
  operators.matmul(*layer.down, inner, Epilogue::add_to(x), phase);
}

Rows LayerStack::reserve_kept(uint32_t rows) {
  if (recurrent_count_ == 0) return {};
  return kept_scratch_.rows(recurrent_count_ * rows, recurrent_width_);
}

Rows LayerStack::kept_rows(Rows kept, const Recurrent& layer) const {
  const uint32_t rows = kept.count / recurrent_count_;
  return kept.part(layer.index * rows, rows);
}

void LayerStack::commit(Rows kept, uint32_t first_row, uint32_t accepted, Slice state) {
  for (const Recurrent& layer : recurrent_) {
    if (layer.mixer == nullptr) continue;
    backend_.commit(*layer.mixer, kept_rows(kept, layer).part(first_row, accepted),
                    state.part(layer.state_offset, layer.mixer->shape.state_bytes()));
  }
}

}  // namespace tokspur
