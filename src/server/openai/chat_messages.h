// What a Chat Completions request asks for.
#pragma once

#include "server/chat_request.h"

namespace tokspur {

// Throws RequestError.
ChatAsk read_chat_ask(const Field& body);

}  // namespace tokspur
