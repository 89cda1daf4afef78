// The tags of the XML tool format, which its grammar needs too.
#pragma once

#include <string_view>

namespace tokspur {

inline constexpr std::string_view kFunctionOpen = "<function=";
inline constexpr std::string_view kFunctionClose = "</function>";
inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "</parameter>";

}  // namespace tokspur
