// A model's own head for multi-token prediction: one more layer, which takes a token together with
// the model's hidden row from before that token, and predicts the token after.
//
// The pair is stored at the position of its token, one later than in training. Rotation is
// relative, so the scores are the same, and a page depends on no token beyond its own. Position 0
// has no pair, and is never seen. The state is the last hidden row, after the model's final norm.
#pragma once

#include "model/draft.h"

namespace tokspur {

class MtpHead final : public Draft {
 public:
  // `final_norm` is the model's.
  MtpHead(Backend& backend, Weights weights, const Norm& final_norm);

  // The longest run for which an acceptance rate is published.
  DraftFacts facts() const override { return {"mtp", 7}; }
  void follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) override;
  void commit(Rows hidden, Slice state) override;
  std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                             PassSegment segment) override;

 private:
  Rows row_of(Slice state) const { return {state.as<float>(), 1, join_.matrix->rows()}; }
  void join(Rows x, Rows pairs, Phase phase);

  const Norm& final_norm_;
  Norm token_norm_;
  Norm hidden_norm_;
  Projection join_;
  LayerStack stack_;
  Scratch x_;
  Scratch earlier_;
  Scratch wide_;  // the pairs, and then their keys and values
};

}  // namespace tokspur
