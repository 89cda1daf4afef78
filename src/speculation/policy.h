// Chooses each round's source and length, for the most tokens a second. Pure logic.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "speculation/lookup/draft_token.h"
#include "speculation/step_costs.h"

namespace tokspur {

struct DraftLimits {
  uint32_t most_tokens = 0;  // 0 if there is no draft
  bool at_once = false;      // whether any number of tokens takes one pass
};

enum class Source : uint8_t { none, lookup, draft };

struct VerifyPlan {
  Source source = Source::none;
  uint32_t tokens = 0;           // to propose; the round has one row more
  uint32_t scored_together = 1;  // rows for which to compute logits at a time
};

// What came of a round.
struct StepOutcome {
  std::span<const DraftToken> draft_tokens;  // of lookup, whether or not they were verified
  std::span<const Token> drafted;            // of which the first `rows` - 1 were verified
  std::span<const Token> sampled;
  uint32_t rows = 1;
  double seconds = 0;  // without the draft's
  double draft_seconds = 0;
};

// The most tokens, up to `tokens`, that a round may verify.
uint32_t verifiable(size_t tokens);

class SpeculationPolicy {
 public:
  explicit SpeculationPolicy(DraftLimits draft = {});

  // Proposes `most` tokens at most.
  VerifyPlan plan(std::span<const DraftToken> draft_tokens, size_t most) const;
  void learn(const VerifyPlan& plan, const StepOutcome& outcome);

  const StepCosts& costs() const { return costs_; }

 private:
  // How often a token was right when those before it were. The past fades.
  class Acceptance {
   public:
    void add(bool right);
    void fade(float factor);
    float chance(float prior) const;

   private:
    float right_ = 0;
    float wrong_ = 0;
  };
  struct Option {
    uint32_t tokens = 0;
    double speed = 0;  // against plain decoding
  };

  std::vector<double> draft_survival(size_t most) const;
  Option best_option(std::span<const double> survival, Source source) const;
  double draft_cost(size_t tokens) const;
  uint32_t scored_together(std::span<const double> survival) const;

  DraftLimits draft_;
  StepCosts costs_;
  std::array<Acceptance, DraftToken::kKinds> guessed_;
  std::vector<Acceptance> drafted_;  // by depth
  double probe_allowance_ = 0;       // in plain steps, to spend on a draft that does not pay
};

}  // namespace tokspur
