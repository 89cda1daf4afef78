// Where a reply's tokens come from.
#pragma once

#include <functional>

#include "engine/request.h"
#include "sampling/sampler.h"

namespace tokspur {

// How a source reports on one turn.
class OutputStream {
 public:
  virtual ~OutputStream() = default;

  // How many of the prompt's tokens need not be read again.
  virtual void reused(size_t tokens) = 0;
  // How many of its tokens have been reused or read by now. Called often.
  virtual void reached(size_t /*tokens*/) {}
  virtual void missed(const Miss& miss) = 0;
  virtual bool cancelled() const = 0;
  // Returns whether another token is wanted.
  virtual bool take(SampledToken token) = 0;
  // After the last token.
  virtual void speculated(const AcceptanceStats& /*acceptance*/) {}
};

// Used from the engine's thread alone.
class Runner {
 public:
  virtual ~Runner() = default;

  // Reads the prompt and gives tokens until the sink wants no more or is cancelled. If it throws,
  // it is still fit for the next turn.
  virtual void generate(const Request& request, Sampler& sampler, OutputStream& sink) = 0;

  // Called when no turn is waiting, and then about once a second. It returns soon after
  // `interrupted` turns true.
  virtual void idle(const std::function<bool()>& /*interrupted*/) {}
};

}  // namespace tokspur
