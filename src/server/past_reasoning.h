// The reasoning that a client sends back with an earlier reply, in any client's spelling.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/json.h"

namespace tokspur {

// A thinking block's signature. It brings `hidden` reasoning back in a later request, but is
// neither secret nor proof of anything.
std::string thinking_signature(std::string_view hidden);

bool is_reasoning_part(const Field& part);
// Of such a part, or of a reasoning item. A summary counts only if the reasoning itself is absent.
std::string text_of_reasoning(const Field& part);

// Of an assistant message, from its members or the parts of its content. Clients often send the
// same reasoning in several forms, so the first form that has any text is the only one read.
std::optional<std::string> reasoning_of(const Field& message);

}  // namespace tokspur
