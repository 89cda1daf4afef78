// The mark with which some editors start a UTF-8 file.
#pragma once

#include <string_view>

namespace tokspur {

constexpr std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

}  // namespace tokspur
