// What a Chat Completions request asks for.
#pragma once

#include "server/chat_request.h"

namespace tokspur {

// Throws RequestError.
ChatRequest read_chat_request(const Field& body);

}  // namespace tokspur
