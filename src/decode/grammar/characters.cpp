#include "decode/grammar/characters.h"

#include <algorithm>
#include <charconv>

#include "chat/jinja/json.h"
#include "text/utf8.h"

namespace tokspur {
namespace {

// The values from `first` to `last`, as a byte with the bits of `lead` and `tail` more bytes.
Term utf8_term(Grammar& grammar, uint32_t first, uint32_t last, int tail, uint32_t lead) {
  if (tail == 0) return grammar.range(lead | first, lead | last);
  const int shift = 6 * tail;
  const uint32_t low_bits = (1U << shift) - 1;
  const auto part = [&](uint32_t from, uint32_t to) {
    return grammar.sequence({grammar.range(lead | from >> shift, lead | to >> shift),
                             utf8_term(grammar, from & low_bits, to & low_bits, tail - 1, 0x80)});
  };
  if (first >> shift == last >> shift) return part(first, last);
  const uint32_t whole_begin = (first + low_bits) & ~low_bits;
  const uint32_t whole_end = (last + 1) & ~low_bits;
  return grammar.choice({first < whole_begin ? part(first, whole_begin - 1) : Term::nothing,
                         whole_begin < whole_end ? part(whole_begin, whole_end - 1) : Term::nothing,
                         whole_end <= last ? part(whole_end, last) : Term::nothing});
}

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
    const Term filler = grammar_.repeat(character({{0, kLastCodePoint}}));
    std::vector<Term> options;
    do {
      const Term before = take("^") ? Term::empty : filler;
      const Term body = items(0);
      options.push_back(grammar_.sequence({before, body, take("$") ? Term::empty : filler}));
    } while (take("|"));
    return failed_ || !rest_.empty() ? std::nullopt : std::optional(grammar_.choice(options));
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

  Term items(int depth) {
    std::vector<Term> parts;
    while (!rest_.empty() && !next_is_one_of("|)$")) parts.push_back(quantified(atom(depth)));
    Term term = Term::empty;
    for (size_t i = parts.size(); i-- > 0;) term = grammar_.sequence({parts[i], term});
    return term;
  }

  Term atom(int depth) {
    if (take("(")) return group(depth + 1);
    if (take("[")) return character(bracketed());
    if (take(".")) return character(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (next_is_one_of("^*+?")) fail();
    return character(single());
  }

  Term group(int depth) {
    if (depth > kDeepestGroup || (!take("?:") && next_is_one_of("?"))) fail();
    std::vector<Term> options;
    do {
      options.push_back(items(depth));
    } while (take("|"));
    if (!take(")")) fail();
    return grammar_.choice(options);
  }

  Term quantified(Term term) {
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
      return term;
    }
    take("?");  // a lazy quantifier matches the same strings
    return grammar_.repeat(term, least, most);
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
    if (letter == 'x' || letter == 'u') return only(number(16, letter == 'x' ? 2 : 4));
    if (const size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::string::npos) {
      return only('\t' + at);
    }
    if ((lower >= 'a' && lower <= 'z') || (letter >= '0' && letter <= '9')) fail();
    return only(letter);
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

Term character_term(Grammar& grammar, const CodeRanges& ranges, Quoting quoting) {
  std::vector<Term> options;
  for (const auto& range : ranges) {
    const auto add = [&](char32_t first, char32_t last, int tail, uint32_t lead) {
      first = std::max(first, range.first);
      last = std::min(last, range.second);
      if (first <= last) options.push_back(utf8_term(grammar, first, last, tail, lead));
    };
    if (quoting == Quoting::raw) {
      add(0, 0x7f, 0, 0);
    } else {
      add(' ', '!', 0, 0);
      add('#', '[', 0, 0);
      add(']', 0x7f, 0, 0);
      for (char32_t code = range.first; code <= std::min(range.second, U'\\'); ++code) {
        std::string escape;
        jinja::append_json_escaped(std::string(1, static_cast<char>(code)), escape);
        if (escape.size() > 1) options.push_back(grammar.text(escape));
      }
    }
    add(0x80, 0x7ff, 1, 0xc0);
    add(0x800, 0xd7ff, 2, 0xe0);
    add(0xe000, 0xffff, 2, 0xe0);
    add(0x10000, kLastCodePoint, 3, 0xf0);
  }
  return grammar.choice(options);
}

std::optional<Term> pattern_term(Grammar& grammar, std::string_view pattern, Quoting quoting) {
  return PatternReader(grammar, pattern, quoting).read();
}

std::string format_pattern(std::string_view format) {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string date = R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
                           R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|([1-9]\d)" +
                           fourth + "|[2468][048]00|[13579][26]00)-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string uri_part = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2}))";
  const std::pair<std::string_view, std::string> patterns[] = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"hostname", label + R"((\.)" + label + "){0,5}"},
      {"email", R"([\w%+-]{1,32}(\.[\w%+-]{1,32}){0,3}@)" + label + R"((\.)" + label + "){1,5}"},
      {"uri", "[a-z][a-z0-9+.-]{0,15}:" + uri_part + "+(#" + uri_part + "*)?"}};
  for (const auto& [name, pattern] : patterns) {
    if (name == format) return "^" + pattern + "$";
  }
  return "";
}

}  // namespace tokspur
