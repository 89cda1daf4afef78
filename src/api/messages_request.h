// What a request in Anthropic's Messages protocol asks for.
#pragma once

#include <string>
#include <string_view>

#include "api/chat_turn.h"

namespace tokspur {

// Throws RequestError.
ChatAsk read_messages_ask(const Field& body);

// A thinking block's signature. It brings `hidden` reasoning back in a later request, but is
// neither secret nor proof of anything.
std::string thinking_signature(std::string_view hidden);

}  // namespace tokspur
