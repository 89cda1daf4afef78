#include "memory/request_cost.h"

namespace tokspur {
namespace {

constexpr size_t kShortestBase64String = 1024;
constexpr size_t kLongestDataUrlHeader = 256;

// In either alphabet.
bool is_base64_digit(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte >= '0' && byte <= '9') || byte == '+' || byte == '/' || byte == '=' || byte == '-' ||
         byte == '_';
}

// Some encoders break base64 into lines, and some JSON writers escape its three signs.
size_t base64_escape_size(std::string_view rest) {
  for (const std::string_view escape :
       {"\\/", "\\n", "\\r", "\\u002b", "\\u002B", "\\u003d", "\\u003D"}) {
    if (rest.starts_with(escape)) return escape.size();
  }
  return 0;
}

}  // namespace

size_t base64_string_size(std::string_view json) {
  const size_t header_end = json.starts_with("\"data:") ? kLongestDataUrlHeader : 0;
  const char* bytes = json.data();
  const size_t size = json.size();
  size_t at = 1;
  while (at < size && bytes[at] != '"') {
    const char byte = bytes[at];
    const bool in_header = at < header_end && byte >= ' ' && byte <= '~' && byte != '\\';
    const size_t step =
        is_base64_digit(byte) || in_header ? 1 : base64_escape_size(json.substr(at));
    if (step == 0) return 0;
    at += step;
  }
  if (at < kShortestBase64String) return 0;
  const size_t next = json.find_first_not_of(" \t\r\n", at + 1);
  return next == std::string_view::npos || json[next] == ':' ? 0 : at + 1;
}

// A value costs much however short it is, and there is at most one for each comma, colon or opening
// bracket.
uint64_t parsing_cost(std::string_view body) {
  constexpr uint64_t kPerValue = 256;
  uint64_t values = 0;
  uint64_t text_bytes = body.size();
  bool in_string = false;
  for (size_t at = 0; at < body.size(); ++at) {
    const char byte = body[at];
    if (byte == '\\') {
      ++at;
    } else if (byte == '"') {
      const size_t skipped = in_string ? 0 : base64_string_size(body.substr(at));
      text_bytes -= skipped;
      if (skipped > 0) at += skipped - 1;
      if (skipped == 0) in_string = !in_string;
    } else if (!in_string && (byte == ',' || byte == ':' || byte == '[' || byte == '{')) {
      ++values;
    }
  }
  return kCostPerTextByte * text_bytes + kPerValue * values;
}

}  // namespace tokspur
