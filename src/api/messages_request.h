// What a request in Anthropic's Messages protocol asks for.
#pragma once

#include "api/chat_turn.h"

namespace tokspur {

// Throws RequestError.
ChatAsk read_messages_ask(const Field& body);

}  // namespace tokspur
