#include "speculation/drafts/loaded_draft.h"

#include <algorithm>

namespace tokspur {
namespace {

// A tokenizer numbers its merges from the commonest, so nearly all of code and English lies below
// this id. In Qwen3.8's head, the rows above it would be half of what an MTP draft reads.
constexpr Token kCommonTokens = 98304;

}  // namespace

// After a rarer token, as in Chinese text, any token may be drafted.
std::vector<Token> LoadedDraft::chain(Token last, uint32_t count,
                                      const std::function<Rows(uint32_t, Slice)>& step) {
  const uint32_t vocabulary = weights_.head.matrix->rows();
  reserve_logits(count,
                 last < kCommonTokens ? std::min<uint32_t>(kCommonTokens, vocabulary) : vocabulary);
  const Slice tokens = chosen_.reserve(sizeof(Token) * count);
  Slice previous;
  for (uint32_t i = 0; i < count; ++i) {
    project_logits(backend_, weights_, step(i, previous), logits_.part(i, 1));
    previous = tokens.part(sizeof(Token) * i, sizeof(Token));
    backend_.top_k(logits_.part(i, 1), previous, scores_.rows(1, 1));
  }
  return downloaded_tokens(tokens);
}

void LoadedDraft::reserve_logits(uint32_t rows, uint32_t width) {
  logits_ = {};
  logits_ = logit_scratch_.rows(rows, width);
}

std::vector<Token> LoadedDraft::downloaded_tokens(Slice tokens) {
  std::vector<Token> ids(tokens.bytes / sizeof(Token));
  backend_.download(ids.data(), tokens);
  return ids;
}

}  // namespace tokspur
