#include "model/layer_stack.h"

namespace tokspur {

Pass Pass::part(size_t offset, size_t bytes) const {
  Pass pass = *this;
  pass.state = state.part(offset, bytes);
  for (StateCheckpoint& save : pass.saves) save.to = save.to.part(offset, bytes);
  return pass;
}

LayerStack::LayerStack(Backend& backend, std::span<const Layer> layers)
    : backend_(backend), layers_(layers), projected_scratch_(backend), verified_scratch_(backend) {
  for (const Layer& layer : layers) {
    if (const DeltaNet* mixer = std::get_if<DeltaNet>(&layer.mixer)) recurrent_.push_back(mixer);
  }
}

bool LayerStack::run(Rows x, const Pass& pass, const Visitor& visit) {
  const bool keeps = pass.update == StateUpdate::keep && !recurrent_.empty();
  if (keeps) {
    verified_ = verified_scratch_.rows(recurrent_.size() * x.count,
                                       recurrent_.front()->shape.projected_width());
  }
  size_t recurrent = 0;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (visit && !visit(i, x)) return false;
    const Layer& layer = layers_[i];
    const Attention* attention = std::get_if<Attention>(&layer.mixer);
    const Rows projected = attention == nullptr && keeps
                               ? verified_.part(recurrent * x.count, x.count)
                               : projected_scratch_.rows(x.count, layer.input.matrix->rows());

    backend_.project(layer.input, x, projected, pass.phase);
    if (attention != nullptr) {
      backend_.attend(*attention, projected, pass.window, x, pass.phase);
    } else {
      const size_t bytes = recurrent_[recurrent]->shape.state_bytes();
      recur(*recurrent_[recurrent], projected, x, pass.part(recurrent * bytes, bytes));
      ++recurrent;
    }
    backend_.feed_forward(layer.feed_forward, x, pass.phase);
  }
  return !visit || visit(layers_.size(), x);
}

void LayerStack::recur(const DeltaNet& layer, Rows projected, Rows x, const Pass& pass) {
  if (pass.saves.empty()) {
    backend_.delta_net(layer, projected, pass.state, pass.update, x, pass.phase);
  } else {
    backend_.delta_net_with_checkpoints(layer, projected, pass.state, pass.saves, x, pass.phase);
  }
}

void LayerStack::commit(uint32_t accepted, Slice state) {
  for (size_t i = 0; i < recurrent_.size(); ++i) {
    const size_t bytes = recurrent_[i]->shape.state_bytes();
    backend_.commit(*recurrent_[i],
                    verified_.part(i * verified_.count / recurrent_.size(), accepted),
                    state.part(i * bytes, bytes));
  }
}

}  // namespace tokspur
