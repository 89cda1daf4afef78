// Terms for Unicode characters and for regular expressions over them.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "decode/grammar/grammar.h"

namespace tokspur {

inline constexpr char32_t kLastCodePoint = 0x10ffff;

using CodeRanges = std::vector<std::pair<char32_t, char32_t>>;  // first and last

enum class Quoting : uint8_t {
  raw,   // UTF-8
  json,  // inside a JSON string, with one spelling for each character: its shortest
};

// One character from the ranges. Surrogates are left out.
Term character_term(Grammar& grammar, const CodeRanges& ranges, Quoting quoting);

// The strings in which an ECMAScript regular expression finds a match. Nothing for one that is
// malformed, or uses look-around, back-references, \b, \p or an anchor inside a group.
std::optional<Term> pattern_term(Grammar& grammar, std::string_view pattern, Quoting quoting);

// A pattern for valid strings of a JSON Schema format, or empty for an unknown one.
std::string format_pattern(std::string_view format);

}  // namespace tokspur
