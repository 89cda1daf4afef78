// Passes of one sequence, for tests.
#pragma once

#include <span>
#include <vector>

#include "model/model.h"

namespace tokspur {

inline ForwardResult prefill(Model& model, Sequence& sequence, std::span<const Token> tokens,
                             std::span<const uint32_t> checkpoint_after = {}) {
  return model.forward({Phase::prefill, {{&sequence, tokens}}, checkpoint_after});
}

inline ForwardResult decode(Model& model, Sequence& sequence, std::span<const Token> tokens) {
  return model.forward({Phase::decode, {{&sequence, tokens}}});
}

// Verifies the tokens and commits the first `accepted`.
inline ForwardResult verify(Model& model, Sequence& sequence, std::span<const Token> tokens,
                            uint32_t accepted) {
  ForwardResult result = model.forward({Phase::decode, {{&sequence, tokens, StateUpdate::keep}}});
  model.commit(result, 0, accepted);
  return result;
}

// [row][vocabulary], for all rows of the latest pass.
inline std::vector<float> all_logits(Model& model, const ForwardResult& result) {
  std::vector<float> logits(size_t{result.hidden.count} * model.config().vocabulary);
  model.logits(result, 0, logits);
  return logits;
}

inline std::vector<float> last_logits(Model& model, const ForwardResult& result) {
  std::vector<float> logits(model.config().vocabulary);
  model.logits(result, result.hidden.count - 1, logits);
  return logits;
}

}  // namespace tokspur
