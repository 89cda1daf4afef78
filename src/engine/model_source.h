// Tokens from the model.
#pragma once

#include <vector>

#include "context/context.h"
#include "engine/token_source.h"
#include "model/model.h"

namespace tokspur {

class ModelSource final : public TokenSource {
 public:
  explicit ModelSource(Model& model)
      : model_(model), context_(model), logits_(model.config().vocabulary) {}

  void generate(const TurnRequest& request, Sampler& sampler, TokenSink& sink) override;

 private:
  Model& model_;
  Context context_;
  std::vector<float> logits_;
};

}  // namespace tokspur
