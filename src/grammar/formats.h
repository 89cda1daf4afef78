// The string formats of JSON Schema, as patterns.
#pragma once

#include <string>
#include <string_view>

namespace tokspur {

// Every match is valid, though some rare valid strings do not match. Empty for an unknown format.
std::string format_pattern(std::string_view format);

}  // namespace tokspur
