// What a Chat Completions request asks for.
#pragma once

#include "api/chat_turn.h"

namespace tokspur {

// Throws RequestError.
ChatAsk read_chat_ask(const Field& body);

}  // namespace tokspur
