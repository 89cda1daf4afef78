// What a request asks of the model's thinking, in any client's spelling.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "server/json.h"

namespace tokspur {

struct ThinkingRequest {
  std::optional<bool> on;  // unset if the request neither says nor implies it
  std::string effort;      // as in Conversation, or empty
  std::optional<size_t> budget;
  bool hidden = false;  // the model may think, but the client is not shown it
};

// One of Conversation's efforts, or empty for the default. Throws RequestError.
std::string read_effort(const Field& effort);

// Every protocol is read for every spelling, since proxies carry fields from one to another.
// `later_effort` is one that the history sets in place of the body's. Throws RequestError.
ThinkingRequest read_thinking(const Field& body, const std::string& later_effort = "");

// The same for Anthropic's Messages, where thinking is off unless it is asked for. Its
// `output_config.effort` does not ask for it: Claude Code names one in every request, and leaves
// `thinking` out where it wants none.
ThinkingRequest read_messages_thinking(const Field& body, const std::string& later_effort);

}  // namespace tokspur
