// Why a prompt had to be read when it might have been held, in the user's terms. Pure logic.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "chat/conversation.h"

namespace tokspur {

struct Resumption;
struct TurnRequest;
class Tokenizer;

// It has none of the conversation's text.
struct Miss {
  enum class Cause : uint8_t {
    changed,  // the prompt leaves what was seen before
    evicted,  // it was seen before, but is no longer held
    unseen,   // a conversation with replies in it, of which nothing is known
  };

  Cause cause = Cause::changed;
  // Where it changed, or where the reading began. A message counts from 1. Without one, it is the
  // tools, or what else a template writes first, or a prompt that has no messages.
  std::optional<size_t> message;
  std::string_view part;   // the message's role, "tools", "start" or "prompt"
  size_t character = 0;    // how many of that part's come before
  size_t tokens = 0;       // that had to be read
  size_t seen_tokens = 0;  // of those, the ones before any change
  double seconds = 0;

  std::string_view cause_name() const;
  std::string description() const;
};

// Nothing for a prompt that only adds to what is held, or that starts a new conversation.
std::optional<Miss> find_miss(const TurnRequest& request, const Resumption& resumption,
                              const Tokenizer& tokenizer);

}  // namespace tokspur
