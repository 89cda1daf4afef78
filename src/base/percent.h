// The %XX escapes of URIs.
#pragma once

#include <string>
#include <string_view>

namespace tokspur {

// Slashes stay as they are.
std::string percent_encoded(std::string_view path);
// A % that two hexadecimal digits do not follow stays as it is.
std::string percent_decoded(std::string_view text);

}  // namespace tokspur
