// A whole model of the same vocabulary, as a draft.
#pragma once

#include "model/draft.h"

namespace tokspur {

class SmallModel final : public Draft {
 public:
  SmallModel(Backend& backend, Weights weights);

  DraftFacts facts() const override { return {"model", 15}; }
  bool reads_alone() const override { return true; }
  void follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) override;
  std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                             PassSegment segment) override;

 private:
  Rows embedded(std::span<const Token> tokens);

  LayerStack stack_;
  Scratch x_;
  Scratch drafting_state_;
};

}  // namespace tokspur
