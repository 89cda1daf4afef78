// The layers, which serve prefill, decode and verification for every family, and for the drafts
// that are made of the same layers.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/scratch.h"
#include "model/weights.h"

namespace tokspur {

// The layer's output for N(x). The epilogue adds, and may add to x.
void add_feed_forward(Operators& operators, const FeedForward& layer, Rows x, const Epilogue& to,
                      Phase phase);
// For rows that have left the last layer. It has the decode arithmetic, which serves any row count
// and reads the head's weights once.
void project_logits(Operators& operators, const Weights& weights, Rows x, Rows logits);

// For rows that have come from the weights' embedding.
inline void scale_embedded(Operators& operators, const Weights& weights, Rows x) {
  if (weights.embedding_scale != 1) operators.rescale(x, weights.embedding_scale, 0);
}

class LayerStack {
 public:
  // Is shown the residual that enters each layer, and at last that which leaves. It must call
  // Operators::inject() before it reads them, and must not multiply them. It stops the pass by
  // returning false.
  using Visitor = std::function<bool(size_t layers_done, Streams& x)>;

  // The layers must outlive the stack.
  LayerStack(Backend& backend, std::span<const Layer> layers);

  // Where the embeddings of a residual `x` go, before spread() starts each of its streams as those.
  // With one stream, that is x itself.
  Rows embedding_rows(Rows x) { return streams_of(x).output; }
  void spread(Rows embeddings, Rows x);

  // Passes x through the layers, in place. Returns false if it was stopped. If `kept` is given, it
  // gets the recurrent layers' projected rows. A layer's n-gram table must have begun on the pass.
  bool run(Rows x, const Pass& pass, const Visitor& visit = nullptr, Rows kept = {});
  // Stores the first layer's keys and values as run() would, and does no more.
  void write_kv(Rows x, const Pass& pass);

  // Room to keep those of a pass of `rows` rows, as [recurrent layer][row].
  Rows reserve_kept(uint32_t rows);
  void release_kept() { kept_scratch_.release(); }
  // Moves a state past `accepted` rows of that pass, from `first_row` on.
  void commit(Rows kept, uint32_t first_row, uint32_t accepted, Slice state);

 private:
  Streams streams_of(Rows x);
  Rows input_of(const std::optional<StreamMix>& mix, Streams& x, Phase phase);
  void run_layer(const Layer& layer, const Layer* next, Streams& x, const Pass& pass, Rows kept);
  void run_mixer(const Layer& layer, Rows in, const Epilogue& to, const Pass& pass, Rows kept);
  void add_ngrams(const Ngrams& ngrams, Streams& x, const Pass& pass);
  size_t ngram_state_offset() const { return recurrent_count_ * recurrent_shape_.state_bytes(); }
  void finish_sandwich(const FeedForward& dense, const Sandwich& sandwich, Rows outputs, Rows x,
                       Phase phase);
  Rows kept_rows(Rows kept, const Layer& layer) const;

  Backend& backend_;
  std::span<const Layer> layers_;
  uint32_t recurrent_count_ = 0;
  DeltaNetShape recurrent_shape_;  // the same in all
  bool has_windows_ = false;
  uint32_t streams_ = 1;
  Rows ngram_inputs_;  // of the latest pass, for commit()
  Scratch projected_scratch_{backend_};
  Scratch kept_scratch_{backend_};
  Scratch sandwich_scratch_{backend_};
  Scratch streams_scratch_{backend_};
  Scratch ngram_scratch_{backend_};
};

}  // namespace tokspur
