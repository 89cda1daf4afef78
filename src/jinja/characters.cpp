#include "jinja/characters.h"

#include <algorithm>
#include <array>

namespace tokspur::jinja {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// Controls, format characters, private use, and separators other than the space.
constexpr std::array<CodeRange, 24> kUnprintable = {{
    {0x0, 0x1f},        {0x7f, 0xa0},       {0xad, 0xad},       {0x600, 0x605},
    {0x61c, 0x61c},     {0x6dd, 0x6dd},     {0x70f, 0x70f},     {0x890, 0x891},
    {0x8e2, 0x8e2},     {0x1680, 0x1680},   {0x180e, 0x180e},   {0x2000, 0x200f},
    {0x2028, 0x202f},   {0x205f, 0x206f},   {0x3000, 0x3000},   {0xd800, 0xf8ff},
    {0xfeff, 0xfeff},   {0xfff0, 0xfffb},   {0xfffe, 0xffff},   {0x110bd, 0x110bd},
    {0x13430, 0x1343f}, {0x1d173, 0x1d17a}, {0xe0000, 0xe00ff}, {0xe01f0, 0x10ffff},
}};

// Capitals, each `offset` before its small letter. Where that is 1, the two alternate.
struct CaseRange {
  char32_t first;
  char32_t last;
  int offset;

  bool holds(char32_t capital) const {
    return capital >= first && capital <= last && (offset != 1 || (capital - first) % 2 == 0);
  }
};

constexpr std::array<CaseRange, 29> kCapitals = {{
    {'A', 'Z', 32},       {0xc0, 0xd6, 32},   {0xd8, 0xde, 32},    {0x100, 0x12e, 1},
    {0x132, 0x136, 1},    {0x139, 0x147, 1},  {0x14a, 0x176, 1},   {0x178, 0x178, -121},
    {0x179, 0x17d, 1},    {0x1a0, 0x1a4, 1},  {0x1af, 0x1af, 1},   {0x1cd, 0x1db, 1},
    {0x1f8, 0x21e, 1},    {0x386, 0x386, 38}, {0x388, 0x38a, 37},  {0x38c, 0x38c, 64},
    {0x38e, 0x38f, 63},   {0x391, 0x3a1, 32}, {0x3a3, 0x3ab, 32},  {0x400, 0x40f, 80},
    {0x410, 0x42f, 32},   {0x460, 0x480, 1},  {0x48a, 0x4be, 1},   {0x4c1, 0x4cd, 1},
    {0x4d0, 0x52e, 1},    {0x531, 0x556, 48}, {0x1e00, 0x1e94, 1}, {0x1ea0, 0x1efe, 1},
    {0xff21, 0xff3a, 32},
}};

}  // namespace

bool is_space(char32_t character) {
  if (character < 0x80) {
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ');
  }
  return character == 0x85 || character == 0xa0 || character == 0x1680 ||
         (character >= 0x2000 && character <= 0x200a) || character == 0x2028 ||
         character == 0x2029 || character == 0x202f || character == 0x205f || character == 0x3000;
}

bool is_line_break(char32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1c && character <= 0x1e) ||
         character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool is_printable(char32_t character) {
  if (character >= ' ' && character < 0x7f) return true;
  return std::none_of(kUnprintable.begin(), kUnprintable.end(), [character](CodeRange range) {
    return character >= range.first && character <= range.last;
  });
}

char32_t to_upper(char32_t character) {
  if (character == U'ς') return U'Σ';
  if (character == U'ı') return 'I';
  if (character == U'µ') return U'Μ';
  for (const CaseRange& range : kCapitals) {
    if (range.holds(character - range.offset)) return character - range.offset;
  }
  return character;
}

char32_t to_lower(char32_t character) {
  for (const CaseRange& range : kCapitals) {
    if (range.holds(character)) return character + range.offset;
  }
  return character;
}

bool is_cased(char32_t character) {
  return character == U'ß' || to_upper(character) != to_lower(character);
}

}  // namespace tokspur::jinja
