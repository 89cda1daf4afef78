#include "engine/thinking_defaults.h"

#include <utility>

#include "engine/make_request.h"

namespace tokspur {

Conversation ThinkingDefaults::applied_to(Conversation conversation) const {
  if (!conversation.effort.empty()) return conversation;
  conversation.effort = effort;
  if (effort_is_chosen && !conversation.thinking) conversation.thinking = effort != "none";
  return conversation;
}

Request chat_request(const ServedModel& model, const ThinkingDefaults& defaults,
                     Conversation conversation, RequestMetadata metadata) {
  Request request =
      chat_request(model, defaults.applied_to(std::move(conversation)), std::move(metadata));
  request.constraints.thinking_budget = defaults.budget;
  return request;
}

}  // namespace tokspur
