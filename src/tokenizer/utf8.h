// UTF-8. An ill-formed sequence reads as U+FFFD, one for each maximal part of a character, which
// is what Unicode recommends and what Python and browsers do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tokspur {

inline constexpr char32_t kReplacementCharacter = 0xfffd;

struct Utf8Character {
  enum class State : uint8_t { valid, invalid, cut_short };  // cut_short: the text ended first
  char32_t code_point;
  uint8_t size;  // bytes read, 1 to 4
  State state;
};

// The character that starts at `offset`, which must be inside `text`.
inline Utf8Character decode_utf8(std::string_view text, size_t offset) {
  using State = Utf8Character::State;
  const auto lead = static_cast<uint8_t>(text[offset]);
  if (lead < 0x80) return {lead, 1, State::valid};
  if (lead < 0xc2 || lead > 0xf4) return {kReplacementCharacter, 1, State::invalid};
  const int size = 2 + int{lead >= 0xe0} + int{lead >= 0xf0};
  // The second byte's range rules out overlong forms, surrogates and values above U+10FFFF.
  int lowest = 0x80 + 0x20 * int{lead == 0xe0} + 0x10 * int{lead == 0xf0};
  int highest = 0xbf - 0x20 * int{lead == 0xed} - 0x30 * int{lead == 0xf4};
  char32_t code_point = lead & (0x7fU >> size);
  for (uint8_t read = 1; int{read} < size; ++read) {
    if (offset + read == text.size()) return {kReplacementCharacter, read, State::cut_short};
    const auto byte = static_cast<uint8_t>(text[offset + read]);
    if (byte < lowest || byte > highest) return {kReplacementCharacter, read, State::invalid};
    code_point = code_point << 6 | (byte & 0x3fU);
    lowest = 0x80;
    highest = 0xbf;
  }
  return {code_point, static_cast<uint8_t>(size), State::valid};
}

// Surrogates and values above U+10FFFF are written as U+FFFD.
void append_utf8(std::string& text, char32_t code_point);

bool is_valid_utf8(std::string_view text);

// `bytes` with every ill-formed sequence replaced.
std::string to_valid_utf8(std::string_view bytes);

// Turns bytes that arrive in arbitrary parts, such as tokens, into valid text. Its results add up
// to to_valid_utf8() of all the bytes.
class Utf8Assembler {
 public:
  // The text that `bytes` completes. An unfinished character is held back.
  std::string push(std::string_view bytes);
  // U+FFFD if a character is unfinished, else nothing. The assembler is then as new.
  std::string finish();

 private:
  std::string unfinished_;
};

}  // namespace tokspur
