// Lookup and a draft behind one measured policy.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "speculation/acceptance.h"
#include "speculation/lookup/lookup.h"
#include "speculation/policy.h"
#include "speculation/proposer.h"

namespace tokspur {

struct SpeculatorSources {
  Ledger* lookup_ledger = nullptr;  // grants lookup's memory; without it there is no lookup
  DraftLimits limits;
  // Up to `count` tokens to follow `next`. Needed if the draft can propose any.
  std::function<std::vector<Token>(Token next, uint32_t count)> draft;
};

// It lasts from reply to reply, and goes on learning.
class Speculator final : public Proposer {
 public:
  static constexpr size_t kEarlierTokens = 32768;  // of replies, which lookup also searches

  Speculator(Tokenizer tokenizer, SpeculatorSources sources);

  // It proposes none of the `stops`, which end a round whatever follows them.
  void begin_reply(const ReplySetting& setting, std::vector<Token> stops);
  Proposal propose(std::span<const Token> reply, size_t most) override;
  void settle(std::span<const Token> sampled) override;
  void disable() override { lookup_.reset(); }
  // Returns what the sources gave to it.
  AcceptanceStats end_reply(std::span<const Token> reply);

  const AcceptanceStats& totals() const { return totals_; }
  const StepCosts& costs() const { return policy_.costs(); }

 private:
  void look_up(std::span<const Token> reply, size_t most);
  bool stops(Token token) const;

  Tokenizer tokenizer_;
  SpeculatorSources sources_;
  SpeculationPolicy policy_;
  std::vector<Token> earlier_;
  AcceptanceStats totals_;

  // Of the reply.
  std::vector<Token> stops_;
  std::optional<ReplySetting> unindexed_;  // until the first round: the first token need not wait
  std::optional<Lookup> lookup_;
  size_t looked_at_ = 0;  // tokens
  AcceptanceStats acceptance_;

  // Of the round.
  VerifyPlan plan_;
  std::vector<DraftToken> draft_tokens_;
  std::vector<Token> proposed_;
  uint32_t verified_ = 0;  // of those
  double draft_seconds_ = 0;
  double start_seconds_ = 0;
};

}  // namespace tokspur
