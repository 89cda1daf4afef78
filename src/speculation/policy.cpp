#include "speculation/policy.h"

#include <algorithm>
#include <limits>

namespace tokspur {
namespace {

// The best of several noisy estimates is too high, so a round must promise a little more,
// and more again where times are unsteady.
constexpr double kLeastSpeedUp = 1.04;
// A draft that does not pay is tried again with this share of the time.
constexpr double kProbeShare = 0.015;
constexpr double kMostProbeDebt = 32;  // in plain steps

size_t width_holding(size_t rows) {
  return std::lower_bound(kStepWidths.begin(), kStepWidths.end(), rows) - kStepWidths.begin();
}

}  // namespace

uint32_t verifiable(size_t tokens) {
  return *(std::upper_bound(kStepWidths.begin(), kStepWidths.end(), tokens + 1) - 1) - 1;
}

// A dozen misses are enough to go by, however many tokens it takes to see them.
void SpeculationPolicy::Acceptance::add(bool right) {
  constexpr float kMostWrong = 12;
  constexpr float kMostSeen = 1000;
  if (right_ + wrong_ > kMostSeen || wrong_ > kMostWrong) fade(1 - 1 / kMostWrong);
  ++(right ? right_ : wrong_);
}

void SpeculationPolicy::Acceptance::fade(float factor) {
  right_ *= factor;
  wrong_ *= factor;
}

float SpeculationPolicy::Acceptance::chance(float prior) const {
  constexpr float kPriorWeight = 4;
  return (right_ + kPriorWeight * prior) / (right_ + wrong_ + kPriorWeight);
}

SpeculationPolicy::SpeculationPolicy(DraftLimits draft)
    : draft_(draft), drafted_(draft.most_tokens) {}

// A survival lists, for each row of a round, the chance that its logits are needed.
VerifyPlan SpeculationPolicy::plan(std::span<const DraftToken> draft_tokens, size_t most) const {
  if (most == 0 || costs_.wants_plain_step()) return {};
  std::vector<double> guessed = {1};
  for (const DraftToken& guess : draft_tokens.first(std::min(draft_tokens.size(), most))) {
    guessed.push_back(guessed.back() * guessed_[guess.kind].chance(guess.prior));
  }
  const std::vector<double> drafted = draft_survival(most);
  const Option lookup = best_option(guessed, Source::lookup);
  const Option draft = best_option(drafted, Source::draft);
  const auto plan_of = [&](Source source, uint32_t tokens, std::span<const double> survival) {
    return VerifyPlan{source, tokens, scored_together(survival.first(tokens + 1))};
  };

  const double least = kLeastSpeedUp + costs_.noise();
  if (lookup.speed >= std::max(draft.speed, least)) {
    return plan_of(Source::lookup, lookup.tokens, guessed);
  }
  if (draft.speed >= least) return plan_of(Source::draft, draft.tokens, drafted);
  // Lookup is judged by what plain steps sample, but a draft has to be run.
  if (draft.tokens > 0 && probe_allowance_ >= 0) return plan_of(Source::draft, 1, drafted);
  return {};
}

// A depth that has not been seen lately is taken to be as good as the one before.
std::vector<double> SpeculationPolicy::draft_survival(size_t most) const {
  std::vector<double> survival = {1};
  float chance = 0.7F;
  for (size_t depth = 0; depth < std::min(most, drafted_.size()); ++depth) {
    chance = drafted_[depth].chance(chance);
    survival.push_back(survival.back() * chance);
  }
  return survival;
}

SpeculationPolicy::Option SpeculationPolicy::best_option(std::span<const double> survival,
                                                         Source source) const {
  Option best;
  double expected = 1;  // tokens
  for (size_t index = 1; index < kStepWidths.size() && kStepWidths[index] <= survival.size();
       ++index) {
    const uint32_t tokens = kStepWidths[index] - 1;
    for (size_t row = kStepWidths[index - 1]; row <= tokens; ++row) expected += survival[row];
    const double cost = costs_.round(index) + (source == Source::draft ? draft_cost(tokens) : 0);
    if (expected / cost > best.speed) best = {tokens, expected / cost};
  }
  return best;
}

double SpeculationPolicy::draft_cost(size_t tokens) const {
  return costs_.draft_pass() * static_cast<double>(draft_.at_once ? 1 : tokens);
}

// The head is a product like the layers', so its cost grows with the rows as a round's does.
uint32_t SpeculationPolicy::scored_together(std::span<const double> survival) const {
  uint32_t best = survival.size();
  double least = std::numeric_limits<double>::infinity();
  for (size_t index = width_holding(survival.size()) + 1; index-- > 0;) {
    const uint32_t rows = kStepWidths[index];
    double expected = 0;
    for (size_t first = 0; first < survival.size(); first += rows) {
      const size_t count = std::min<size_t>(rows, survival.size() - first);
      expected += survival[first] * costs_.round(width_holding(count));
    }
    if (expected < least) {
      least = expected;
      best = rows;
    }
  }
  return best;
}

void SpeculationPolicy::learn(const VerifyPlan& plan, const StepOutcome& outcome) {
  const std::span<const Token> sampled = outcome.sampled;
  for (size_t i = 0; i < std::min(outcome.draft_tokens.size(), sampled.size()); ++i) {
    const bool right = outcome.draft_tokens[i].token == sampled[i];
    guessed_[outcome.draft_tokens[i].kind].add(right);
    if (!right) break;
  }
  costs_.record_step(outcome.rows, outcome.seconds);
  if (plan.source != Source::draft) {
    probe_allowance_ = std::min(probe_allowance_ + kProbeShare, 1.0);
    return;
  }

  constexpr float kDecayEachStep = 0.99F;
  for (Acceptance& depth : drafted_) depth.fade(kDecayEachStep);
  for (size_t i = 0; i < std::min(outcome.drafted.size(), sampled.size()); ++i) {
    drafted_[i].add(outcome.drafted[i] == sampled[i]);
    if (outcome.drafted[i] != sampled[i]) break;
  }
  if (outcome.drafted.empty()) drafted_[0].add(false);
  costs_.record_draft_pass(outcome.draft_seconds / (draft_.at_once ? 1 : plan.tokens));
  const double cost = costs_.round(width_holding(outcome.rows)) + draft_cost(plan.tokens);
  const double weight = static_cast<double>(sampled.size()) - cost;
  probe_allowance_ = std::clamp(probe_allowance_ + weight, -kMostProbeDebt, 1.0);
}

}  // namespace tokspur
