// What the reply loop asks of whatever guesses at tokens. No guess can change the reply.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/token.h"

namespace tokspur {

struct Proposal {
  std::span<const Token> tokens;  // valid until the round is settled
  uint32_t scored_together = 1;   // rows for which to compute logits at a time
};

class Proposer {
 public:
  virtual ~Proposer() = default;

  // Starts a round with up to `most` tokens to follow `reply`, whose last token the model has not
  // read. With none, the round is a plain step.
  virtual Proposal propose(std::span<const Token> reply, size_t most) = 0;
  // Ends it with the tokens that it gave.
  virtual void settle(std::span<const Token> sampled) = 0;
  // Memory is short: frees what it holds for this reply, which makes no more calls.
  virtual void disable() = 0;
};

}  // namespace tokspur
