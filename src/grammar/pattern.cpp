#include "grammar/pattern.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "tokenizer/unicode.h"
#include "tokenizer/utf8.h"

namespace tokspur {
namespace {

CodeRanges characters_of(CharacterClass wanted) {
  const UnicodeTables& tables = UnicodeTables::instance();
  CodeRanges ranges;
  for (char32_t code = 0; code <= kLastCodePoint; ++code) {
    if (tables.properties(code).character_class() != wanted) continue;
    if (ranges.empty() || ranges.back().second + 1 != code) ranges.emplace_back(code, code);
    ranges.back().second = code;
  }
  return ranges;
}

// What a string may hold from some point of a pattern on. Only ^ tells the two apart.
struct Continuation {
  Term at_start;
  Term later;
};

// A part of a pattern. An anchor or a look-ahead is no set of strings, but a change to what may
// follow it, so a part that holds one has `before` in the place of `term`.
struct PatternPiece {
  Term term = Term::empty;
  std::function<Continuation(Continuation)> before;
};
using PatternPieces = std::vector<PatternPiece>;

CodeRanges complement(CodeRanges ranges) {
  std::sort(ranges.begin(), ranges.end());
  CodeRanges others;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCodePoint) others.emplace_back(next, kLastCodePoint);
  return others;
}

// After a failure it goes on to the end of the pattern, and its terms are not used.
class PatternReader {
 public:
  PatternReader(Grammar& grammar, std::string_view pattern, Quoting quoting)
      : grammar_(grammar), rest_(pattern), quoting_(quoting) {}

  std::optional<Term> read() {
    const PatternPiece whole = alternatives(0);
    if (failed_ || !rest_.empty()) return std::nullopt;
    const Term any = character({{0, kLastCodePoint}});
    const Term filler = grammar_.repeat(any);
    const auto [at_start, later] = joined(whole, {filler, filler});
    if (at_start == later) return grammar_.sequence({filler, later});
    return grammar_.choice({at_start, grammar_.sequence({any, filler, later})});
  }

 private:
  static constexpr int kDeepestGroup = 32;

  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  bool next_is_one_of(std::string_view bytes) const {
    return !rest_.empty() && bytes.find(rest_[0]) != std::string_view::npos;
  }

  void fail() {
    failed_ = true;
    rest_ = {};
  }

  Term character(const CodeRanges& ranges) { return character_term(grammar_, ranges, quoting_); }

  Continuation joined(const PatternPiece& piece, Continuation next) {
    if (piece.before) return piece.before(next);
    const Term later = grammar_.sequence({piece.term, next.later});
    if (next.at_start == next.later || !grammar_.may_end(piece.term)) return {later, later};
    const Term filled = grammar_.unless(piece.term, Term::empty);
    return {grammar_.choice({next.at_start, grammar_.sequence({filled, next.later})}), later};
  }

  static bool is_plain(const PatternPieces& pieces) {
    return std::none_of(pieces.begin(), pieces.end(), [](auto& it) { return bool{it.before}; });
  }

  PatternPiece either(PatternPieces options) {
    if (is_plain(options)) {
      std::vector<Term> terms;
      terms.reserve(options.size());
      for (const PatternPiece& option : options) terms.push_back(option.term);
      return {grammar_.choice(terms)};
    }
    return {.before = [this, options = std::move(options)](Continuation next) {
      Continuation any = {Term::nothing, Term::nothing};
      for (const PatternPiece& option : options) {
        const auto [at_start, later] = joined(option, next);
        any = {grammar_.choice({any.at_start, at_start}), grammar_.choice({any.later, later})};
      }
      return any;
    }};
  }

  PatternPiece alternatives(int depth) {
    PatternPieces options;
    do {
      options.push_back(items(depth));
    } while (take("|"));
    return either(std::move(options));
  }

  PatternPiece items(int depth) {
    PatternPieces parts;
    while (!rest_.empty() && !next_is_one_of("|)")) parts.push_back(quantified(atom(depth)));
    const bool plain = is_plain(parts);
    PatternPiece whole = {.before = [this, parts = std::move(parts)](Continuation next) {
      for (size_t i = parts.size(); i-- > 0;) next = joined(parts[i], next);
      return next;
    }};
    return plain ? PatternPiece{whole.before({Term::empty, Term::empty}).later} : whole;
  }

  PatternPiece atom(int depth) {
    if (take("^") || take("\\A")) {
      return {
          .before = [](Continuation next) { return Continuation{next.at_start, Term::nothing}; }};
    }
    if (take("$") || take("\\Z") || take("\\z")) {
      return {.before = [this](Continuation next) {
        const auto end = [&](Term rest) {
          return grammar_.may_end(rest) ? Term::empty : Term::nothing;
        };
        return Continuation{end(next.at_start), end(next.later)};
      }};
    }
    if (take("(?=")) return look_ahead(group(depth + 1), &Grammar::both);
    if (take("(?!")) return look_ahead(group(depth + 1), &Grammar::unless);
    if (take("(?<") || take("(?P<")) {
      if (next_is_one_of("=!")) fail();
      while (!failed_ && !take(">")) next_character();
      return group(depth + 1);
    }
    if (take("(?:") || take("(")) return group(depth + 1);
    if (take("[")) return {character(bracketed())};
    if (take(".")) return {character(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}))};
    if (next_is_one_of("*+?")) fail();
    return {character(single())};
  }

  PatternPiece group(int depth) {
    if (depth > kDeepestGroup) fail();
    PatternPiece inside = alternatives(depth);
    if (!take(")")) fail();
    return inside;
  }

  PatternPiece look_ahead(PatternPiece wanted, Term (Grammar::*filter)(Term, Term)) {
    return {.before = [this, wanted = std::move(wanted), filter](Continuation next) {
      const Continuation ahead = joined(wanted, {grammar_.anything(), grammar_.anything()});
      return Continuation{(grammar_.*filter)(next.at_start, ahead.at_start),
                          (grammar_.*filter)(next.later, ahead.later)};
    }};
  }

  PatternPiece quantified(PatternPiece piece) {
    uint32_t least = 0;
    uint32_t most = kUnbounded;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (take("{")) {
      most = least = number(10, rest_.size());
      if (take(",")) most = next_is_one_of("}") ? kUnbounded : number(10, rest_.size());
      if (!take("}")) fail();
    } else if (!take("*")) {
      return piece;
    }
    take("?");  // a lazy quantifier matches the same strings
    if (!piece.before) return {grammar_.repeat(piece.term, least, most)};
    if (least != 0 || most != 1) fail();
    return either({std::move(piece), {}});
  }

  uint32_t number(int base, size_t longest) {
    uint32_t value = 0;
    const std::string_view digits = rest_.substr(0, longest);
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    rest_.remove_prefix(read.ptr - digits.data());
    if (read.ec != std::errc()) fail();
    return value;
  }

  CodeRanges bracketed() {
    const bool negated = take("^");
    CodeRanges ranges;
    while (!failed_ && !take("]")) {
      CodeRanges part = single();
      if (!rest_.starts_with("-]") && is_one(part) && take("-")) {
        const CodeRanges last = single();
        if (!is_one(last) || last[0] < part[0]) fail();
        part[0].second = last[0].second;
      }
      ranges.insert(ranges.end(), part.begin(), part.end());
    }
    return negated ? complement(ranges) : ranges;
  }

  static bool is_one(const CodeRanges& set) {
    return set.size() == 1 && set[0].first == set[0].second;
  }
  static CodeRanges only(char32_t code) { return {{code, code}}; }

  char32_t next_character() {
    if (rest_.empty()) {
      fail();
      return 0;
    }
    const Utf8Character next = decode_utf8(rest_, 0);
    rest_.remove_prefix(next.size);
    return next.code_point;
  }

  // A character or an escape.
  CodeRanges single() {
    if (!take("\\")) return only(next_character());
    const char32_t letter = next_character();
    const char32_t lower = letter | 0x20;
    if (lower == 'd' || lower == 'w' || lower == 's') {
      const CodeRanges ranges = shorthand(lower);
      return letter == lower ? ranges : complement(ranges);
    }
    if (lower == 'p') return letter == lower ? category() : complement(category());
    if (letter == '0' && !next_is_one_of("0123456789")) return only(0);
    if (letter == 'x' || letter == 'u') return only(number(16, letter == 'x' ? 2 : 4));
    if (const size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::string::npos) {
      return only('\t' + at);
    }
    if ((lower >= 'a' && lower <= 'z') || (letter >= '0' && letter <= '9')) fail();
    return only(letter);
  }

  CodeRanges category() {
    if (take("{L}")) return known_characters<CharacterClass::letter>();
    if (take("{M}")) return known_characters<CharacterClass::mark>();
    if (take("{N}")) return known_characters<CharacterClass::number>();
    fail();
    return only(0);
  }

  template <CharacterClass wanted>
  static const CodeRanges& known_characters() {
    static const CodeRanges kRanges = characters_of(wanted);
    return kRanges;
  }

  static CodeRanges shorthand(char32_t letter) {
    if (letter == 'd') return {{'0', '9'}};
    if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680},
            {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f},
            {0x3000, 0x3000}, {0xfeff, 0xfeff}};
  }

  Grammar& grammar_;
  std::string_view rest_;
  Quoting quoting_;
  bool failed_ = false;
};

}  // namespace

std::optional<Term> pattern_term(Grammar& grammar, std::string_view pattern, Quoting quoting) {
  constexpr size_t kLongestPattern = 4096;
  if (pattern.size() > kLongestPattern) return std::nullopt;
  return PatternReader(grammar, pattern, quoting).read();
}

std::optional<bool> pattern_finds(Grammar& grammar, std::string_view pattern,
                                  std::string_view text) {
  const std::optional<Term> term = pattern_term(grammar, pattern, Quoting::raw);
  return term ? std::optional(grammar.may_end(grammar.after(*term, text))) : std::nullopt;
}

}  // namespace tokspur
