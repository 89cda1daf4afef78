// The conversation in a Chat Completions request.
#pragma once

#include "api/json.h"
#include "chat/conversation.h"

namespace tokspur {

// From `messages`, `tools` and the fields that steer the template. Throws RequestError.
Conversation read_chat_conversation(const Field& body);

}  // namespace tokspur
