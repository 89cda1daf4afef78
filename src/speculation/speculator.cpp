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
    : tokenizer_(std::move(tokenizer)), sources_(std::move(sources)), policy_(sources_.reach) {}

void Speculator::begin_reply(const ReplySetting& setting, std::vector<Token> stops) {
  stops_ = std::move(stops);
  if (sources_.lookup_ledger != nullptr) unindexed_ = setting;
  looked_at_ = 0;
  yields_ = {};
}

bool Speculator::stops(Token token) const {
  return std::find(stops_.begin(), stops_.end(), token) != stops_.end();
}

void Speculator::look_up(std::span<const Token> reply, size_t most) {
  guesses_.clear();
  if (const std::optional<ReplySetting> setting = std::exchange(unindexed_, {})) {
    try {
      lookup_.emplace(tokenizer_, *sources_.lookup_ledger, *setting, earlier_);
    } catch (const MemoryError&) {
      return;  // the reply does without
    }
  }
  if (!lookup_) return;
  for (; looked_at_ < reply.size(); ++looked_at_) lookup_->add(reply[looked_at_]);
  guesses_ = lookup_->propose(most);
  guesses_.erase(std::find_if(guesses_.begin(), guesses_.end(),
                              [&](const Guess& guess) { return stops(guess.token); }),
                 guesses_.end());
}

Proposal Speculator::propose(std::span<const Token> reply, size_t most) {
  look_up(reply, most);
  plan_ = policy_.plan(guesses_, most);
  proposed_.clear();
  const double before_draft = seconds_now();
  if (plan_.source == Source::draft) {
    proposed_ = sources_.draft(reply.back(), plan_.tokens);
  } else {
    for (uint32_t i = 0; i < plan_.tokens; ++i) proposed_.push_back(guesses_[i].token);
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
  policy_.learn(plan_, {.guesses = guesses_,
                        .drafted = std::span(proposed_).first(drafted ? proposed_.size() : 0),
                        .sampled = sampled,
                        .rows = verified_ + 1,
                        .seconds = seconds_now() - start_seconds_,
                        .draft_seconds = draft_seconds_});
  const auto miss = std::mismatch(sampled.begin(), sampled.end(), proposed_.begin(),
                                  proposed_.begin() + verified_);
  for (Yields* yields : {&yields_, &totals_}) {
    if (verified_ == 0) {
      ++yields->plain_rounds;
      continue;
    }
    SourceYield& yield = drafted ? yields->draft : yields->lookup;
    ++yield.rounds;
    yield.proposed += verified_;
    yield.accepted += miss.first - sampled.begin();
  }
}

Yields Speculator::end_reply(std::span<const Token> reply) {
  unindexed_.reset();
  lookup_.reset();
  if (sources_.lookup_ledger == nullptr || reply.empty()) return yields_;
  const std::span<const Token> kept = reply.last(std::min(reply.size(), kEarlierTokens - 1));
  const size_t total = earlier_.size() + kept.size() + 1;
  const auto surplus = static_cast<ptrdiff_t>(total - std::min(total, kEarlierTokens));
  earlier_.erase(earlier_.begin(), earlier_.begin() + surplus);
  earlier_.insert(earlier_.end(), kept.begin(), kept.end());
  earlier_.push_back(Lookup::kBetweenReplies);
  return yields_;
}

}  // namespace tokspur
