#include "tokenizer/utf8.h"

#include <utility>

namespace tokspur {

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text.push_back(static_cast<char>(code_point));
    return;
  }
  if (code_point > 0x10ffff || (code_point >= 0xd800 && code_point < 0xe000)) {
    code_point = kReplacementCharacter;
  }
  const int trailing = 1 + int{code_point >= 0x800} + int{code_point >= 0x10000};
  text.push_back(static_cast<char>(0xff80U >> trailing | code_point >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) {
    text.push_back(static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3f)));
  }
}

bool is_valid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    if (static_cast<uint8_t>(text[offset]) < 0x80) {  // most of a prompt
      ++offset;
      continue;
    }
    const Utf8Character character = decode_utf8(text, offset);
    if (character.state != Utf8Character::State::valid) return false;
    offset += character.size;
  }
  return true;
}

std::string to_valid_utf8(std::string_view bytes) {
  Utf8Assembler assembler;
  std::string text = assembler.push(bytes);
  text += assembler.finish();
  return text;
}

std::string Utf8Assembler::push(std::string_view bytes) {
  const std::string all = std::exchange(unfinished_, {}).append(bytes);
  std::string text;
  text.reserve(all.size());
  for (size_t offset = 0; offset < all.size();) {
    const Utf8Character character = decode_utf8(all, offset);
    if (character.state == Utf8Character::State::cut_short) {
      unfinished_ = all.substr(offset);
    } else {
      append_utf8(text, character.code_point);
    }
    offset += character.size;
  }
  return text;
}

std::string Utf8Assembler::finish() {
  std::string text;
  if (!unfinished_.empty()) append_utf8(text, kReplacementCharacter);
  unfinished_.clear();
  return text;
}

}  // namespace tokspur
