// Splits a reply into reasoning, text and tool calls while it is generated.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/token.h"
#include "chat/conversation.h"
#include "chat/reply.h"

namespace tokspur {

enum class ReplyPhase : uint8_t {
  undecided,  // between parts: nothing but white space or the start of a tag so far
  reasoning,  // calls drafted there included
  text,
  call,  // a call has opened outside the reasoning
};

enum class ReplyEnd : uint8_t {
  end_of_turn,  // the model's own
  cut_off,      // a limit, a stop string or a cancellation
};

// Apart from how deltas are cut, the events do not depend on where ordinary tokens split. No
// output of a model makes it throw.
class ReplyParser {
 public:
  // With no tools, nothing is a call.
  ReplyParser(const ReplySyntax& syntax, std::span<const Tool> tools);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Takes each generated token but the one that ends the turn.
  ReplyEvents push(Token token, std::string_view bytes);
  // Releases what was held back. Call it once, last.
  ReplyEvents finish(ReplyEnd end);

  // A thinking budget counts tokens while this is `reasoning`, and ends the block by pushing
  // ChatFormat::reasoning_end(). A grammar takes over when it turns to `call`.
  ReplyPhase phase() const;
  // The open call's tool, once its name is complete; else empty.
  std::string_view open_call() const;

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace tokspur
