#include "model/draft.h"

#include <utility>

#include "model/block_draft.h"
#include "model/draft_files.h"
#include "model/mtp_head.h"
#include "model/small_model.h"

namespace tokspur {

Draft::Draft(Backend& backend, Weights weights)
    : backend_(backend),
      weights_(std::move(weights)),
      chosen_(backend),
      scores_(backend),
      logit_scratch_(backend) {}

std::vector<Token> Draft::chain(uint32_t count, const std::function<Rows(uint32_t, Slice)>& step) {
  reserve_logits(count);
  const Slice tokens = chosen_.reserve(sizeof(Token) * count);
  Slice previous;
  for (uint32_t i = 0; i < count; ++i) {
    backend_.project(weights_.head, step(i, previous), logits_.part(i, 1), Phase::decode);
    previous = tokens.part(sizeof(Token) * i, sizeof(Token));
    backend_.top_k(logits_.part(i, 1), previous, scores_.rows(1, 1));
  }
  return downloaded_tokens(tokens);
}

void Draft::reserve_logits(uint32_t rows) {
  logits_ = {};
  logits_ = logit_scratch_.rows(rows, weights_.head.matrix->rows());
}

std::vector<Token> Draft::downloaded_tokens(Slice tokens) {
  std::vector<Token> ids(tokens.bytes / sizeof(Token));
  backend_.download(ids.data(), tokens);
  return ids;
}

Norm Draft::take_norm(const std::string& name) {
  return {std::move(weights_.vectors.at(name)), weights_.head.norm.epsilon};
}

std::unique_ptr<Draft> load_draft(Backend& backend, const Weights& model,
                                  const LoadOptions& options) {
  const DraftFiles& files = *options.draft;
  LoadOptions rounded = options;
  rounded.quantize = files.rounding(options.quantize);
  Weights weights = load_weights(backend, files.source(), rounded);
  const std::vector<uint32_t>& taps = files.block().taps;
  weights.hash = weights.hash.then(std::as_bytes(std::span(taps)));
  if (files.kind() == DraftKind::model) {
    return std::make_unique<SmallModel>(backend, std::move(weights));
  }
  weights.embedding = model.embedding;
  weights.head.matrix = model.head.matrix;
  if (files.kind() == DraftKind::mtp) {
    return std::make_unique<MtpHead>(backend, std::move(weights), model.head.norm);
  }
  return std::make_unique<BlockDraft>(backend, std::move(weights), files.block());
}

}  // namespace tokspur
