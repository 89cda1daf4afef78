// Terms for Unicode characters.
#pragma once

#include <utility>
#include <vector>

#include "grammar/grammar.h"

namespace tokspur {

inline constexpr char32_t kLastCodePoint = 0x10ffff;

using CodeRanges = std::vector<std::pair<char32_t, char32_t>>;  // first and last

enum class Quoting : uint8_t {
  raw,   // UTF-8
  json,  // inside a JSON string, with one spelling for each character: its shortest
};

// One character from the ranges. Surrogates are left out.
Term character_term(Grammar& grammar, const CodeRanges& ranges, Quoting quoting);

}  // namespace tokspur
