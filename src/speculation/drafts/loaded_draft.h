// What the kinds of draft share, and how each is made from its weights.
#pragma once

#include "model/draft.h"
#include "model/layer_stack.h"
#include "speculation/drafts/draft_files.h"

namespace tokspur {

class LoadedDraft : public Draft {
 public:
  LoadedDraft(Backend& backend, Weights weights)
      : backend_(backend), weights_(std::move(weights)) {}

  Rows logits() const final { return logits_; }
  const Weights& weights() const final { return weights_; }

 protected:
  // Drafts one token after another. step(i, previous) gives the hidden row of token i; the token
  // before it stays in the back end's memory. The first follows `last`.
  std::vector<Token> chain(Token last, uint32_t count,
                           const std::function<Rows(uint32_t, Slice)>& step);
  void reserve_logits(uint32_t rows, uint32_t width);
  std::vector<Token> downloaded_tokens(Slice tokens);
  Norm take_norm(const std::string& name) {
    return {std::move(weights_.vectors.at(name)), weights_.head.norm.epsilon};
  }

  Backend& backend_;
  Weights weights_;  // a draft without an embedding and a head has the model's
  Rows logits_;
  Scratch chosen_{backend_};
  Scratch scores_{backend_};
  Scratch logit_scratch_{backend_};
};

// `final_norm` is the model's.
std::unique_ptr<Draft> make_mtp_head(Backend& backend, Weights weights, const Norm& final_norm);
// For a model with several residual streams.
std::unique_ptr<Draft> make_streams_mtp_head(Backend& backend, Weights weights);
std::unique_ptr<Draft> make_block_draft(Backend& backend, Weights weights, BlockSettings settings);
std::unique_ptr<Draft> make_small_model(Backend& backend, Weights weights);

}  // namespace tokspur
