// Templates search messages for markup such as </think> or /no_think, and cut the text where they
// find it. A message is therefore sealed against such searches, but for the markup that it means.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/capabilities.h"
#include "chat/turns.h"

namespace tokspur {

// The words such as /no_think that a template's source looks for.
std::vector<std::string> find_switch_words(std::string_view source);

// A think block that opens an assistant's text becomes its reasoning. Switch words are shown to the
// template where they open or end a text, or have a line to themselves.
void read_message_markup(Turns& turns, const TemplateCapabilities& capabilities);

}  // namespace tokspur
