// What a request in OpenAI's Responses protocol asks for.
#pragma once

#include "server/chat_request.h"

namespace tokspur {

// Throws RequestError.
ChatAsk read_responses_ask(const Field& body);

}  // namespace tokspur
