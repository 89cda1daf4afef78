// DFlash and DFlash2: a few layers that fill in a whole block of masked tokens in one pass. What
// they attend to before the block is made from the rows that leave some of the model's layers.
#pragma once

#include "model/draft.h"
#include "model/settings.h"

namespace tokspur {

class BlockDraft final : public Draft {
 public:
  BlockDraft(Backend& backend, Weights weights, BlockSettings settings);

  DraftFacts facts() const override { return {"dflash", settings_.size - 1, true}; }
  void observe(size_t layers_done, Rows x) override;
  void follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) override;
  std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                             PassSegment segment) override;

 private:
  // What surrounds attention or a feed-forward. DFlash has only the norm.
  struct Wrapping {
    Norm norm;
    Projection factors;
    std::unique_ptr<Buffer> base;
  };

  Wrapping wrapping(Norm& norm, const std::string& name);
  Rows embed_block(Token anchor);
  void convolve_around(const Wrapping& wrapping, Rows x, const std::function<void(Rows)>& sublayer);
  std::vector<Token> select(Token anchor, Rows hidden, Slice candidates, Rows scores);

  BlockSettings settings_;
  Projection join_;
  Norm context_norm_;
  std::vector<Wrapping> wrappings_;  // two for each layer
  Scratch wide_;                     // the joined rows, and then each layer's projected ones
  Scratch x_;
  Scratch normalized_;
  Scratch convolved_;
  Scratch factors_;
};

}  // namespace tokspur
