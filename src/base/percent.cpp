#include "base/percent.h"

#include <charconv>
#include <cstdint>

namespace tokspur {

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* at = text.data() + i;
    uint8_t byte = 0;
    const bool escaped = *at == '%' && i + 2 < text.size() &&
                         std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3;
    decoded += escaped ? static_cast<char>(byte) : *at;
    if (escaped) i += 2;
  }
  return decoded;
}

}  // namespace tokspur
