// Terms for ECMAScript regular expressions.
#pragma once

#include <optional>
#include <string_view>

#include "grammar/characters.h"

namespace tokspur {

// The strings in which the pattern finds a match. Nothing for one that is malformed or over 4 KiB,
// that uses look-behind, back-references, flags, \b or a \p other than L, M and N, or that repeats
// an anchor or a look-ahead.
std::optional<Term> pattern_term(Grammar& grammar, std::string_view pattern, Quoting quoting);

// Nothing if pattern_term() gives nothing.
std::optional<bool> pattern_finds(Grammar& grammar, std::string_view pattern,
                                  std::string_view text);

}  // namespace tokspur
