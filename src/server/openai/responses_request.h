// What a request in OpenAI's Responses protocol asks for.
#pragma once

#include "server/chat_request.h"

namespace tokspur {

// Throws RequestError.
ChatRequest read_responses_request(const Field& body);

}  // namespace tokspur
