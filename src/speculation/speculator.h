// Lookup and the model's draft behind one measured policy, for all replies.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "model/model.h"
#include "speculation/acceptance.h"
#include "speculation/lookup/lookup.h"
#include "speculation/policy.h"
#include "speculation/proposer.h"

namespace tokspur {

struct SpeculationOptions {
  Speculate mode = Speculate::automatic;
  Ledger* host_ledger = nullptr;  // grants lookup's memory; without it there is no lookup
};

struct SpeculationStatus {
  Speculate mode = Speculate::off;
  bool has_lookup = false;
  std::string_view draft;  // its kind, or empty
  uint32_t most_rows = 1;
  AcceptanceStats acceptance;  // of all replies
  double step_seconds = 0;
  // In plain steps.
  std::vector<std::pair<uint32_t, double>> step_costs;  // by rows
  double draft_pass_cost = 0;
};

// Used from the back end's thread.
class Speculator {
 public:
  static constexpr size_t kEarlierTokens = 32768;  // of replies, which lookup also searches

  // `ledger` is the back end's. All must outlive it. Throws Error if the mode asks for a draft and
  // the model has none.
  Speculator(Model& model, const Tokenizer& tokenizer, const Ledger& ledger,
             const SpeculationOptions& options);

  // For one reply; null if speculation is off. It proposes none of the `stops`, which end a step
  // whatever follows them.
  std::unique_ptr<Proposer> begin_reply(const ReplySetting& setting, std::vector<Token> stops);
  uint32_t most_rows() const { return most_rows_; }  // of a pass
  void record_pass(const PassLoad& load) { policy_.record_pass(load); }
  // Wide passes' scratch memory is kept for the next reply, unless the `bytes` that the cache may
  // yet take would not fit beside it.
  void release_scratch_unless_room(uint64_t bytes);

  // Safe on any thread.
  SpeculationStatus status() const;

 private:
  class ReplyProposer;

  void end_reply(std::span<const Token> reply, const AcceptanceStats& acceptance);

  Model& model_;
  const Tokenizer& tokenizer_;
  const Ledger& ledger_;
  Ledger* lookup_ledger_;  // null without lookup
  uint64_t allowance_;     // for the back end's memory that wide passes take
  uint32_t most_rows_ = 1;
  SpeculationPolicy policy_;
  std::vector<Token> earlier_;

  mutable std::mutex mutex_;  // guards what follows
  SpeculationStatus status_;
};

}  // namespace tokspur
