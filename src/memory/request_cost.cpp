#include "memory/request_cost.h"

namespace tokspur {

// Text is copied at each step. At worst it is one long word for the tokenizer (45 bytes for each of
// its own), or gives a token for each byte, which /tokenize answers with (60). A value costs much
// however short it is, and there is at most one for each comma, colon or opening bracket.
uint64_t parsing_cost(std::string_view body) {
  constexpr uint64_t kPerByte = 64;
  constexpr uint64_t kPerValue = 256;
  uint64_t values = 0;
  bool in_string = false;
  for (size_t at = 0; at < body.size(); ++at) {
    const char byte = body[at];
    if (byte == '\\') {
      ++at;
    } else if (byte == '"') {
      in_string = !in_string;
    } else if (!in_string && (byte == ',' || byte == ':' || byte == '[' || byte == '{')) {
      ++values;
    }
  }
  return kPerByte * body.size() + kPerValue * values;
}

}  // namespace tokspur
