// What Python's strings know about single characters.
#pragma once

namespace tokspur::jinja {

bool is_space(char32_t character);
bool is_line_break(char32_t character);
// Whether repr() shows it as it is. Unassigned code points count as printable.
bool is_printable(char32_t character);

// One to one, for the modern Latin, Greek, Cyrillic and Armenian alphabets.
char32_t to_upper(char32_t character);
char32_t to_lower(char32_t character);
bool is_cased(char32_t character);

inline bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

}  // namespace tokspur::jinja
