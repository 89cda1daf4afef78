// How the model thinks in requests that do not say, whichever command or protocol they come from.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "chat/conversation.h"
#include "engine/request.h"

namespace tokspur {

struct ServedModel;

struct ThinkingDefaults {
  std::string effort = "medium";
  bool effort_is_chosen = false;  // by the user, which makes it a thinking switch too
  std::optional<size_t> budget;   // in tokens

  Conversation applied_to(Conversation conversation) const;
};

// The chat_request() of make_request.h, with these defaults.
Request chat_request(const ServedModel& model, const ThinkingDefaults& defaults,
                     Conversation conversation, RequestMetadata metadata = {});

}  // namespace tokspur
