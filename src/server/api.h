// The way into the API.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "server/exchange.h"
#include "server/json.h"

namespace tokspur {

class Engine;

// For requests that do not say.
struct ThinkingDefaults {
  std::string effort = "medium";
  bool effort_is_chosen = false;  // by the user, which makes it a thinking switch too
  std::optional<size_t> budget;   // in tokens

  void apply(Conversation& conversation) const {
    if (!conversation.effort.empty()) return;
    conversation.effort = effort;
    if (effort_is_chosen && !conversation.thinking) conversation.thinking = effort != "none";
  }
};

// A member of the object that /status gives. `read` is called on any thread, while a turn runs, and
// must not wait for it.
struct StatusSection {
  std::string name;
  std::function<JsonText()> read;
};

struct Service {
  Engine& engine;
  ThinkingDefaults thinking;
  std::vector<StatusSection> status;  // beside `model`, `queue` and `turns`
};

// Answers any request, a faulty one with an error. Throws only ClientLeft. Safe on any thread.
void answer_request(const Service& service, const ApiRequest& request, Responder& responder);

}  // namespace tokspur
