// The one forward pass, which serves prefill, decode and verification for every family, and for
// the drafts that are made of the same layers.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/scratch.h"
#include "model/weights.h"

namespace tokspur {

// Where some rows stand in a sequence, and what is to become of its state.
struct Pass {
  Phase phase = Phase::decode;
  KvWindow window;
  Slice state;  // empty if there is none
  StateUpdate update = StateUpdate::advance;
  std::vector<StateCheckpoint> saves;

  // The same pass, over a part of each state.
  Pass part(size_t offset, size_t bytes) const;
};

class LayerStack {
 public:
  // Is shown the rows that enter each layer, and at last those that leave. It stops the pass by
  // returning false.
  using Visitor = std::function<bool(size_t layers_done, Rows x)>;

  // The layers must outlive the stack.
  LayerStack(Backend& backend, std::span<const Layer> layers);

  // Passes x through the layers, in place. Returns false if it was stopped.
  bool run(Rows x, const Pass& pass, const Visitor& visit = nullptr);
  // Moves the state past the first rows of the latest pass, which kept it.
  void commit(uint32_t accepted, Slice state);
  // Frees the rows that commit() would need.
  void release_verification() { verified_scratch_.release(); }

 private:
  void recur(const DeltaNet& layer, Rows projected, Rows x, const Pass& pass);

  Backend& backend_;
  std::span<const Layer> layers_;
  std::vector<const DeltaNet*> recurrent_;  // of one shape
  Scratch projected_scratch_;
  Scratch verified_scratch_;
  Rows verified_;  // [recurrent layer][row] projected rows that await commit()
};

}  // namespace tokspur
