#include "model/layer_stack.h"

namespace tokspur {
namespace {

void run_dense(Operators& operators, const FeedForward& layer, Rows x, const Epilogue& to,
               Phase phase) {
  const Activations inner =
      operators.gated_matmul(*layer.gate_up, Normed{layer.norm, x}, *layer.down, phase);
  operators.matmul(*layer.down, inner, to, phase);
}

}  // namespace

LayerStack::LayerStack(Backend& backend, std::span<const Layer> layers)
    : backend_(backend), layers_(layers) {
  for (const Layer& layer : layers) {
    has_windows_ = has_windows_ || layer.windowed;
    if (layer.mixer_mix) streams_ = layer.mixer_mix->streams;
    if (const DeltaNet* mixer = std::get_if<DeltaNet>(&layer.mixer)) {
      ++recurrent_count_;
      recurrent_shape_ = mixer->shape;
    }
  }
}

// With one stream, sublayers add to the residual itself.
Streams LayerStack::streams_of(Rows x) {
  if (streams_ == 1) return {x, x};
  const uint32_t hidden = x.width / streams_;
  float* const room = streams_scratch_.rows(x.count, hidden + streams_).address;
  return {x, {room, x.count, hidden}, {room + size_t{x.count} * hidden, x.count, streams_}};
}

void LayerStack::spread(Rows embeddings, Rows x) {
  if (streams_ == 1) return;
  for (uint32_t column = 0; column < x.width; column += embeddings.width) {
    backend_.normalize({}, embeddings, x, column);
  }
}

bool LayerStack::run(Rows x, const Pass& pass, const Visitor& visit, Rows kept) {
  Pass windowed = has_windows_ ? pass : Pass();
  for (PassSegment& segment : windowed.segments) segment.pages = std::move(segment.window_pages);
  Streams streams = streams_of(x);
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (visit && !visit(i, streams)) return false;
    const Layer* next = i + 1 < layers_.size() ? &layers_[i + 1] : nullptr;
    run_layer(layers_[i], next, streams, layers_[i].windowed ? windowed : pass, kept);
  }
  if (streams.pending) backend_.inject(streams);
  return !visit || visit(layers_.size(), streams);
}

// Each norm is the prologue of the matmul after it, and each residual the epilogue of the one
// before it.
void LayerStack::run_layer(const Layer& layer, const Layer* next, Streams& x, const Pass& pass,
                           Rows kept) {
  if (layer.sandwich) {
    const Rows outputs = sandwich_scratch_.rows(2 * x.all.count, x.all.width);
    run_mixer(layer, x.all, Epilogue::store(outputs.part(0, x.all.count)), pass, kept);
    return finish_sandwich(layer.feed_forward, *layer.sandwich, outputs, x.all, pass.phase);
  }
  if (layer.ngrams) add_ngrams(*layer.ngrams, x, pass);
  const Rows mixer_input = input_of(layer.mixer_mix, x, pass.phase);
  run_mixer(layer, mixer_input,
            Epilogue::add_to(x.output, streams_ == 1 ? &layer.feed_forward.router_norm() : nullptr),
            pass, kept);
  const Rows feed_forward_input = input_of(layer.feed_forward_mix, x, pass.phase);
  add_feed_forward(
      backend_, layer.feed_forward, feed_forward_input,
      Epilogue::add_to(x.output, streams_ == 1 && next != nullptr ? &next->input.norm : nullptr),
      pass.phase);
}

Rows LayerStack::input_of(const std::optional<StreamMix>& mix, Streams& x, Phase phase) {
  return mix ? backend_.mix_streams(*mix, x, phase) : x.all;
}

void LayerStack::run_mixer(const Layer& layer, Rows in, const Epilogue& to, const Pass& pass,
                           Rows kept) {
  const DeltaNet* recurrent = std::get_if<DeltaNet>(&layer.mixer);
  const Rows projected = recurrent != nullptr && kept.count > 0
                             ? kept_rows(kept, layer)
                             : projected_scratch_.rows(in.count, layer.input.matrix->rows());
  backend_.project(layer.input, in, projected, pass.phase);
  if (const Attention* attention = std::get_if<Attention>(&layer.mixer)) {
    const Activations mixed = backend_.attention(*attention, projected, pass);
    backend_.matmul(*attention->output, mixed, to, pass.phase);
  } else {
    const size_t offset = layer.recurrent_index * recurrent_shape_.state_bytes();
    const Activations mixed = backend_.delta_net(*recurrent, projected, pass, offset);
    backend_.matmul(*recurrent->output, mixed, to, pass.phase);
  }
}

void LayerStack::add_ngrams(const Ngrams& ngrams, Streams& x, const Pass& pass) {
  const uint32_t rows = x.all.count;
  const uint32_t fetched_width = ngrams.input.matrix->columns();
  float* const room = ngram_scratch_.rows(rows, x.all.width + fetched_width).address;
  ngram_inputs_ = {room, rows, x.all.width};
  const Rows fetched = {ngram_inputs_.row(rows), rows, fetched_width};
  const Rows projected = projected_scratch_.rows(rows, ngrams.layer.shape.projected_width());

  backend_.inject(x);
  const std::span<const float> values = ngrams.table->take();
  TOKSPUR_ASSERT(values.size_bytes() == fetched.slice().bytes);
  backend_.upload(fetched.slice(), values.data());
  backend_.project(ngrams.input, fetched, projected, pass.phase);
  backend_.ngram(ngrams.layer, projected, x.all, ngram_inputs_, pass, ngram_state_offset());
}

void LayerStack::write_kv(Rows x, const Pass& pass) {
  const Layer& layer = layers_.front();
  Streams streams = streams_of(x);
  const Rows projected = projected_scratch_.rows(x.count, layer.input.matrix->rows());
  backend_.project(layer.input, input_of(layer.mixer_mix, streams, pass.phase), projected,
                   pass.phase);
  backend_.write_kv(std::get<Attention>(layer.mixer), projected, pass);
}

// `outputs` has twice the rows of x, and the mixer's output in the first half.
void LayerStack::finish_sandwich(const FeedForward& dense, const Sandwich& sandwich, Rows outputs,
                                 Rows x, Phase phase) {
  Rows output = outputs.part(0, x.count);
  backend_.add_norm(sandwich.after_mixer, output, x);
  run_dense(backend_, dense, x, Epilogue::store(output), phase);
  if (sandwich.beside.experts) {
    const Rows both = outputs.part(x.count, x.count);
    backend_.normalize(sandwich.after_dense, output, both, 0);
    backend_.rescale(output, 0, 0);
    backend_.moe(sandwich.beside, x, Epilogue::add_to(output), phase);
    backend_.add_norm(sandwich.after_experts, output, both);
    output = both;
  }
  backend_.add_norm(sandwich.after_feed_forward, output, x);
  backend_.rescale(x, sandwich.scale, 0);
}

void add_feed_forward(Operators& operators, const FeedForward& layer, Rows x, const Epilogue& to,
                      Phase phase) {
  if (layer.experts) return operators.moe(layer, x, to, phase);
  run_dense(operators, layer, x, to, phase);
}

void project_logits(Operators& operators, const Weights& weights, Rows x, Rows logits) {
  if (weights.head_mix) {
    Streams streams = {x};
    x = operators.mix_streams(*weights.head_mix, streams, Phase::decode);
  }
  operators.project(weights.head, x, logits, Phase::decode);
}

Rows LayerStack::reserve_kept(uint32_t rows) {
  if (recurrent_count_ == 0) return {};
  return kept_scratch_.rows(recurrent_count_ * rows, recurrent_shape_.projected_width());
}

Rows LayerStack::kept_rows(Rows kept, const Layer& layer) const {
  const uint32_t rows = kept.count / recurrent_count_;
  return kept.part(layer.recurrent_index * rows, rows);
}

void LayerStack::commit(Rows kept, uint32_t first_row, uint32_t accepted, Slice state) {
  const size_t bytes = recurrent_shape_.state_bytes();
  for (const Layer& layer : layers_) {
    if (layer.ngrams) {
      const NgramLayer& ngrams = layer.ngrams->layer;
      backend_.commit_ngram(ngrams, ngram_inputs_.part(first_row, accepted),
                            state.part(ngram_state_offset(), ngrams.shape.state_bytes()));
    }
    if (const DeltaNet* mixer = std::get_if<DeltaNet>(&layer.mixer)) {
      backend_.commit(*mixer, kept_rows(kept, layer).part(first_row, accepted),
                      state.part(layer.recurrent_index * bytes, bytes));
    }
  }
}

}  // namespace tokspur
