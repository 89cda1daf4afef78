#include "speculation/speculator.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"

namespace tokspur {
namespace {

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Speculator::Speculator(Tokenizer tokenizer, SpeculatorSources sources)
    : tokenizer_(std::move(tokenizer)), sources_(std::move(sources)), policy_(sources_.limits) {}

void Speculator::begin_reply(const ReplySetting& setting, std::vector<Token> stops) {
  stops_ = std::move(stops);
  if (sources_.lookup_ledger != nullptr) unindexed_ = setting;
  looked_at_ = 0;
  acceptance_ = {};
}

bool Speculator::stops(Token token) const {
  return std::find(stops_.begin(), stops_.end(), token) != stops_.end();
}

void Speculator::look_up(std::span<const Token> reply, size_t most) {
  draft_tokens_.clear();
  if (const std::optional<ReplySetting> setting = std::exchange(unindexed_, {})) {
    try {
      lookup_.emplace(tokenizer_, *sources_.lookup_ledger, *setting, earlier_);
    } catch (const MemoryError&) {
      return;  // the reply does without
    }
  }
  if (!lookup_) return;
  for (; looked_at_ < reply.size(); ++looked_at_) lookup_->add(reply[looked_at_]);
  draft_tokens_ = lookup_->propose(most);
  draft_tokens_.erase(std::find_if(draft_tokens_.begin(), draft_tokens_.end(),
                                   [&](const DraftToken& guess) { return stops(guess.token); }),
                      draft_tokens_.end());
}

Proposal Speculator::propose(std::span<const Token> reply, size_t most) {
  look_up(reply, most);
  plan_ = policy_.plan(draft_tokens_, most);
  proposed_.clear();
  const double before_draft = seconds_now();
  if (plan_.source == Source::draft) {
    proposed_ = sources_.draft(reply.back(), plan_.tokens);
  } else {
    for (uint32_t i = 0; i < plan_.tokens; ++i) proposed_.push_back(draft_tokens_[i].token);
  }
  const auto stop =
      std::find_if(proposed_.begin(), proposed_.end(), [&](Token token) { return stops(token); });
  verified_ = verifiable(stop - proposed_.begin());
  start_seconds_ = seconds_now();
  draft_seconds_ = start_seconds_ - before_draft;
  return {std::span(proposed_).first(verified_), plan_.scored_together};
}

void Speculator::settle(std::span<const Token> sampled) {
  const bool drafted = plan_.source == Source::draft;
  policy_.learn(plan_, {.draft_tokens = draft_tokens_,
                        .drafted = std::span(proposed_).first(drafted ? proposed_.size() : 0),
                        .sampled = sampled,
                        .rows = verified_ + 1,
                        .seconds = seconds_now() - start_seconds_,
                        .draft_seconds = draft_seconds_});
  const auto miss = std::mismatch(sampled.begin(), sampled.end(), proposed_.begin(),
                                  proposed_.begin() + verified_);
  for (AcceptanceStats* acceptance : {&acceptance_, &totals_}) {
    if (verified_ == 0) {
      ++acceptance->plain_steps;
      continue;
    }
    SourceStats& yield = drafted ? acceptance->draft : acceptance->lookup;
    ++yield.rounds;
    yield.proposed += verified_;
    yield.accepted += miss.first - sampled.begin();
  }
}

AcceptanceStats Speculator::end_reply(std::span<const Token> reply) {
  unindexed_.reset();
  lookup_.reset();
  if (sources_.lookup_ledger == nullptr || reply.empty()) return acceptance_;
  const std::span<const Token> kept = reply.last(std::min(reply.size(), kEarlierTokens - 1));
  const size_t total = earlier_.size() + kept.size() + 1;
  const auto surplus = static_cast<ptrdiff_t>(total - std::min(total, kEarlierTokens));
  earlier_.erase(earlier_.begin(), earlier_.begin() + surplus);
  earlier_.insert(earlier_.end(), kept.begin(), kept.end());
  earlier_.push_back(Lookup::kBetweenReplies);
  return acceptance_;
}

}  // namespace tokspur
