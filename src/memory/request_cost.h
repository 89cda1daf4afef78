// What a request takes of the host's memory.
#pragma once

#include <cstdint>
#include <string_view>

namespace tokspur {

// A bound on all that is made of a JSON body: its tree, the conversation, the rendered prompt and
// its tokens. The body itself is not included.
uint64_t parsing_cost(std::string_view body);

}  // namespace tokspur
