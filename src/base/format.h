// Text formatting. fmt's implementation is compiled once, in format.cpp, so that the executable
// links no fmt library and other files parse only its small header.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace tokspur {

std::string formatted_from(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format for numbers and strings.
template <class... Arguments>
std::string formatted(fmt::format_string<const Arguments&...> pattern,
                      const Arguments&... arguments) {
#if FMT_VERSION >= 110000  // later releases deprecate the conversion, and Debian's has no get()
  return formatted_from(pattern.get(), fmt::make_format_args(arguments...));
#else
  return formatted_from(pattern, fmt::make_format_args(arguments...));
#endif
}

// A size for people: "512 B", "19.3 MiB", "14.4 GiB".
std::string formatted_bytes(uint64_t bytes);

}  // namespace tokspur
