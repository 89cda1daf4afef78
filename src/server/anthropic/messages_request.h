// What a request in Anthropic's Messages protocol asks for.
#pragma once

#include "server/chat_request.h"

namespace tokspur {

// Throws RequestError.
ChatAsk read_messages_ask(const Field& body);

}  // namespace tokspur
