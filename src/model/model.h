// A loaded model with its draft, and the passes that move a Sequence on.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/scratch.h"
#include "model/config.h"
#include "model/draft.h"
#include "model/layer_stack.h"
#include "model/model_files.h"
#include "model/sequence.h"
#include "model/weights.h"

namespace tokspur {

struct PrefillOptions {
  // Row counts, ascending, from 1 to the chunk's, after which to save the sequence.
  std::span<const uint32_t> checkpoint_after;
  std::function<bool()> cancelled;  // asked before each layer
};

// What a model asks of the machine. A multiply and an add are two operations. Of the experts, only
// those that one token uses count.
struct ModelCosts {
  uint64_t weight_bytes = 0;           // read by one decode step: the layers and the head
  uint64_t layer_flops = 0;            // of the layers' matrices, for each token
  uint64_t head_flops = 0;             // for each row of logits
  uint64_t attention_flops = 0;        // for each token and each position that it attends to
  uint64_t kv_bytes_per_token = 0;     // held, and read by each later decode step or proposal
  uint64_t recurrent_state_bytes = 0;  // held by a sequence, whatever its length
};

// [row][rank], the best first.
struct TopLogits {
  uint32_t count = 0;  // for each row
  std::vector<Token> tokens;
  std::vector<float> logits;
};

// Used from the back end's thread. A pass takes one token or more, and throws RequestError for an
// id outside the vocabulary. If a pass throws, the sequence is as it was, except that a failure in
// the middle of decode() or commit() empties a recurrent model's.
class Model {
 public:
  Model(Backend& backend, const ModelFiles& files, const LoadOptions& options = {});

  Backend& backend() const { return backend_; }
  const ModelConfig& config() const { return config_; }
  ModelCosts costs() const;
  // Equal for two models only if each can go on from the other's pages and states.
  Hash fingerprint() const { return weights_.hash.then(backend_.numerics()); }

  // A sequence of `length` tokens that shares the full pages of its shorter `prefix`. The caller
  // fills its other pages and its state with stored bytes.
  Sequence blank_sequence(const Sequence& prefix, uint32_t length);

  // Appends one chunk of known text; Backend::prefill_rows() is a good size. Gives a saved sequence
  // for each of options.checkpoint_after or, if cancelled, nothing, with `sequence` as it was.
  std::optional<std::vector<Sequence>> prefill(Sequence& sequence, std::span<const Token> tokens,
                                               const PrefillOptions& options = {});

  // Appends up to kMaxDecodeRows tokens.
  void decode(Sequence& sequence, std::span<const Token> tokens);

  // Gives the logits that decode() would, but appends nothing until commit(), which takes the first
  // `accepted` tokens and must come before any other pass.
  void verify(Sequence& sequence, std::span<const Token> tokens);
  void commit(Sequence& sequence, uint32_t accepted);

  // Fills `out`, [rows][vocabulary], for rows of the latest pass from `first_row` on. Row i
  // predicts the token after tokens[i]. Waits for the back end.
  void logits(uint32_t first_row, std::span<float> out);
  // The same for up to kMaxDecodeRows rows, left in the back end's memory until the next call or
  // pass. It does not wait.
  Rows logit_rows(uint32_t first_row, uint32_t count);
  // Backend::top_k() for all that logit_rows() last gave, which spares a GPU their download. Waits
  // for the back end.
  TopLogits highest(Rows logits, uint32_t count);
  // Frees what wide rounds have taken. Rows that await commit() are dropped.
  void release_verification();

  // The draft's guess at up to `count` tokens that follow `next`, which is the token after the
  // sequence. Every pass keeps the draft in step. This appends nothing, may be called again after a
  // MemoryError, and must not come between verify() and commit(). Waits for the back end, once.
  std::vector<Token> propose(Sequence& sequence, Token next, uint32_t count);
  const DraftFacts& draft() const { return draft_facts_; }
  // [guess][the draft's vocabulary] for the latest proposal, in the back end's memory.
  Rows proposal_logits() const { return draft_->logits(); }
  // Equal for two drafts of this model only if each can go on from the other's bytes.
  std::optional<Hash> draft_fingerprint() const;
  // A small model reads generated tokens in batches. This has it read the rest, before the sequence
  // is stored.
  void catch_up_draft(Sequence& sequence);

 private:
  Pass pass_over(const Sequence& sequence, std::span<const Slice> pages, Phase phase) const;
  bool forward(std::span<const Token> tokens, const Pass& pass,
               const std::function<bool()>& cancelled = nullptr);
  void begin_pass(std::span<const Token> tokens);
  std::vector<Slice> own_pages(Sequence& sequence, size_t rows);
  void own_state(Sequence& sequence);
  void catch_up_draft_if_due(Sequence& sequence);
  Pass draft_pass(const Pass& pass) const;
  void advance(Sequence& sequence, std::span<const Token> tokens,
               const std::function<void()>& step);
  std::shared_ptr<const Buffer> zero_state();

  Backend& backend_;
  ModelConfig config_;
  Weights weights_;
  LayerStack stack_;
  Sequence::Bytes own_bytes_;  // of this model's layers
  Sequence::Bytes all_bytes_;  // with the draft's
  std::unique_ptr<Draft> draft_;
  DraftFacts draft_facts_;

  Scratch hidden_scratch_;
  Scratch logit_scratch_;
  Rows hidden_;                          // of the latest pass
  std::vector<Token> verified_;          // that await commit()
  std::optional<uint32_t> verified_at_;  // their sequence's length
};

}  // namespace tokspur
