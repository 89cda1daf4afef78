// What the model needs in order to write one reply. It belongs to the engine's thread.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "cache/live_sequence.h"
#include "sampling/sampler.h"
#include "speculation/proposer.h"

namespace tokspur {

struct ReplyBounds {
  size_t tokens = 0;               // no more are wanted
  uint32_t rows = 1;               // of a pass, with the other requests' rows
  std::optional<Token> call_open;  // a checkpoint is taken before it
};

class Generation {
 public:
  virtual ~Generation() = default;

  // Adds the reply's next token, and returns whether another is wanted.
  bool deliver(SampledToken token) {
    reply.push_back(token.token);
    return take(std::move(token));
  }

  // While it decodes, it holds the prompt and all of the reply but its last token.
  std::optional<LiveSequence> live;
  std::optional<Sampler> sampler;
  std::unique_ptr<Proposer> proposer;  // null without speculation
  ReplyBounds bounds;
  std::vector<Token> reply;
  std::exception_ptr failure;

 private:
  virtual bool take(SampledToken token) = 0;
};

}  // namespace tokspur
