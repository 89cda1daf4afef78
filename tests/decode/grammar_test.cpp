#include "decode/grammar/grammar.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "base/error.h"
#include "base/format.h"
#include "base/system.h"
#include "chat/jinja/json.h"
#include "decode/grammar/json_terms.h"
#include "text/utf8.h"

namespace tokspur {
namespace {

using Texts = std::vector<std::string>;

bool matches(Grammar& grammar, Term term, std::string_view text) {
  return grammar.may_end(grammar.after(term, text));
}

void expect_schema(const std::string& json, const Texts& taken, const Texts& refused,
                   JsonRules rules = {}) {
  Grammar grammar;
  const jinja::Value schema = jinja::parse_json(json);
  const Term term = JsonTerms(grammar, schema, rules).value({&schema}, 0);
  for (const auto& text : taken) EXPECT_TRUE(matches(grammar, term, text)) << json << ' ' << text;
  for (const auto& text : refused)
    EXPECT_FALSE(matches(grammar, term, text)) << json << ' ' << text;
}

// A term beside the strings of a and b, up to kLongest, that it should match.
struct Language {
  static constexpr size_t kLongest = 5;
  Term term;
  std::set<std::string> strings;
};

std::set<std::string> joined(const std::set<std::string>& heads,
                             const std::set<std::string>& tails) {
  std::set<std::string> strings;
  for (const std::string& head : heads) {
    for (const std::string& tail : tails) {
      if (head.size() + tail.size() <= Language::kLongest) strings.insert(head + tail);
    }
  }
  return strings;
}

Language random_language(Grammar& grammar, std::mt19937& random, int depth) {
  if (depth == 0) {
    const std::string text = Texts{"", "a", "b", "ab", "a"}[random() % 5];
    return {grammar.text(text), {text}};
  }
  Language left = random_language(grammar, random, depth - 1);
  Language right = random_language(grammar, random, depth - 1);
  const auto pick = random() % 7;
  if (pick == 0) {
    return {grammar.sequence({left.term, right.term}), joined(left.strings, right.strings)};
  }
  if (pick <= 2) {
    left.strings.merge(right.strings);
    return {grammar.choice({left.term, right.term}), left.strings};
  }
  if (pick <= 4) {
    const uint32_t least = random() % 3;
    const uint32_t most = pick == 3 ? least + 1 : kUnbounded;
    Language repeated = {grammar.repeat(left.term, least, most)};
    std::set<std::string> power = {""};
    for (uint32_t count = 0; count <= std::min(most, 7U); ++count) {
      if (count >= least) repeated.strings.insert(power.begin(), power.end());
      power = joined(power, left.strings);
    }
    return repeated;
  }
  std::erase_if(left.strings,
                [&](auto& text) { return right.strings.contains(text) != (pick == 5); });
  return {pick == 5 ? grammar.both(left.term, right.term) : grammar.unless(left.term, right.term),
          left.strings};
}

TEST(Grammar, RandomTermsMatchTheirStringsAndNeverLeadNowhere) {
  std::mt19937 random(1);
  Texts all = {""};
  for (size_t i = 0; all[i].size() < Language::kLongest; ++i) {
    for (const char letter : {'a', 'b'}) all.push_back(all[i] + letter);
  }
  Grammar grammar;
  for (int round = 0; round < 300; ++round) {
    const Language language = random_language(grammar, random, 4);
    for (const std::string& text : all) {
      const Term rest = grammar.after(language.term, text);
      ASSERT_EQ(grammar.may_end(rest), language.strings.contains(text)) << round << ' ' << text;
      if (rest == Term::nothing) continue;
      ASSERT_TRUE(matches(grammar, rest, grammar.completion(rest))) << round << ' ' << text;
    }
  }
}

TEST(Grammar, CharactersAreExactlyTheirRangeInUtf8) {
  Grammar grammar;
  const Term some = character_term(grammar, {{0x7e, 0x841}, {0xd7f0, 0x10441}}, Quoting::raw);
  for (char32_t code = 0; code < 0x11000; code += code == 0xd7ff ? 0x801 : 1) {
    std::string text;
    append_utf8(text, code);
    ASSERT_EQ(matches(grammar, some, text),
              (code >= 0x7e && code <= 0x841) || (code >= 0xd7f0 && code <= 0x10441));
  }
  expect_schema(R"({"type": "string", "maxLength": 1})",
                {R"("é")", R"("🦀")", R"("\ud83e\udd80")", R"("\n")", R"("\/")", R"("\u00e9")"},
                {"\"\xc0\xaf\"", "\"\xed\xa0\x80\"", "\"\xf4\x90\x80\x80\"", "\"\xc3\"", "\"\n\"",
                 R"("\ud83e")", R"("\udd80")", R"("\x")", R"("ab")"});
}

TEST(Grammar, NumbersAreExactlyThoseWithinTheirBounds) {
  std::mt19937 random(2);
  const auto bound = [&]() -> std::optional<NumberBound> {
    if (random() % 5 == 0) return std::nullopt;
    const int hundredths = std::array{1, 10, 100}[random() % 3] * (int(random() % 41) - 20);
    return NumberBound{.value = hundredths / 100.0, .exclusive = random() % 2 == 0};
  };
  for (int round = 0; round < 60; ++round) {
    Grammar grammar;
    const NumberRange range = {bound(), bound()};
    const Term integers = integer_term(grammar, range);
    const Term numbers = number_term(grammar, range);
    for (int i = -220; i <= 220; ++i) {
      ASSERT_EQ(matches(grammar, integers, std::to_string(i)), range.contains(i)) << round;
      for (const double value : {i / 10.0, i / 100.0}) {
        ASSERT_EQ(matches(grammar, numbers, formatted("{}", value)), range.contains(value))
            << value;
      }
    }
  }
  expect_schema(R"({"type": "integer", "minimum": -9007199254740993, "maximum": 1e300})",
                {"-9007199254740993", "9999999999999999999"}, {"-9007199254740994", "01", "1.5"});
  expect_schema(R"({"type": "number"})", {"0", "-1.25", "1e-7", "6.02E+23"},
                {"1.", ".5", "+1", "1e"});
}

TEST(Grammar, PatternsAndFormats) {
  expect_schema(R"({"pattern": "^wf_[a-z0-9-]{2,}$", "maxLength": 6})", {R"("wf_a-")", "3"},
                {R"("wf_a")", R"("wf_abcd")", R"("wf_A1")"});
  expect_schema(R"~({"pattern": "(?:ab|\\d+?)\\.[^\\s\"]|^x$"})~", {R"("é12.\\z")", R"("x")"},
                {R"("ab. ")", R"("ab.\"")", R"("xx")"});
  expect_schema(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
                {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")"});
  expect_schema(R"({"format": "uri"})", {R"("https://a.example/b?c=%20#d")"}, {R"("a b")"});
}

TEST(Grammar, WhatCannotBeEnforcedIsPassedOver) {
  for (const char* pattern :
       {"^(?=a)", "(a)\\\\1", "\\\\p{L}", "[a", "(a", "a)", "*", "a{", "a$b"}) {
    expect_schema(formatted(R"({{"type": "string", "pattern": "{}"}})", pattern), {R"("z")"},
                  {"1"});
  }
  expect_schema(R"({"type": "array", "uniqueItems": true, "minItems": null, "format": 3,
                    "items": {"$ref": "other.json"}, "not": {}})",
                {"[1, 1]"}, {"{}"});
}

TEST(Grammar, ObjectsArraysAndReferences) {
  const std::string pair = R"({"properties": {"a": {"const": 1}, "b": {"enum": ["x", null]}},
                               "required": ["b"], "additionalProperties": {"type": "boolean"}})";
  expect_schema(pair, {R"({"b":"x"})", "{\n  \"a\": 1,\n  \"b\": null,\n  \"c\": true\n}"},
                {"{}", R"({"b":"x","a":1})", R"({"b":"x","\u0061":true})", R"({"b":"x",})",
                 "{\n\n\"b\":null}", R"({"b":"x","a":true})"});
  expect_schema(pair, {R"({"b":"x","a":1})"}, {R"({"a":1})", R"({"b":"x","b":"x"})"},
                {.any_order = true});
  expect_schema(R"({"prefixItems": [{"type": "null"}], "items": {"type": "integer"},
                    "minItems": 2, "maxItems": 3})",
                {"[null, 1]", "[null,1,2]"}, {"[null]", "[1, 1]", "[null,1,2,3]"});
  const auto nested = [](size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  expect_schema(R"({"type": "array", "items": {"$ref": "#"}})", {"[[], [[]]]", nested(32)},
                {"[1]", nested(33)});
  expect_schema(
      R"({"allOf": [{"$ref": "#/$defs/a~1b"}, {"anyOf": [{"maximum": 3}, {"minimum": 8}]}],
                    "$defs": {"a/b": {"enum": [1, 5, 9, "s"], "type": "integer"}}})",
      {"1", "9"}, {"5", "2", R"("s")"});
}

// `item` with each # replaced by 0, 1 and so on, between commas.
std::string numbered(const std::string& item, int count) {
  std::string items;
  for (int i = 0; i < count; ++i) {
    if (i > 0) items += ',';
    for (const char byte : item) items += byte == '#' ? std::to_string(i) : std::string(1, byte);
  }
  return items;
}

// Each spends its time in another loop, and stays within every other limit.
TEST(Grammar, ASchemaThatAsksForEndlessWorkRunsOutOfTime) {
  constexpr int kMany = 20'000;
  const std::string costly[] = {
      R"({"enum": [)" + numbered(R"("#")", kMany) + "]}",
      R"({"type": "null", "enum": [)" + numbered("#", kMany) + "]}",
      R"({"type": [)" + numbered(R"("null")", kMany) + "]}",
      R"({"type": "object", "required": [)" + numbered(R"("a")", kMany) + "]}",
      R"({"type": "array", "maxItems": 0, "prefixItems": [)" + numbered("{}", 10 * kMany) + "]}",
      R"({"type": "number", "minimum": 1e-300})",
      R"({"type": "string", "pattern": "^)" + std::string(4000, '.') + R"($"})",
      R"({"allOf": [{"enum": [)" + numbered("[#]", kMany) + R"(]}, {"enum": [)" +
          numbered("[#, 0]", kMany) + "]}]}"};
  for (const std::string& part : costly) {
    const jinja::Value schema = jinja::parse_json(R"({"allOf": [)" + part + R"(], "anyOf": [)" +
                                                  numbered("{}", kMany) + "]}");
    Grammar grammar(nullptr, 0.05);
    EXPECT_THAT([&] { JsonTerms(grammar, schema, {}).value({&schema}, 0); },
                testing::ThrowsMessage<RequestError>(testing::HasSubstr("takes over 0.05 s")))
        << part.substr(0, 40);
    EXPECT_THROW(grammar.text("a"), RequestError);
    grammar.time_limit().restart();
    EXPECT_TRUE(matches(grammar, grammar.text("a"), "a"));
  }
}

TEST(Grammar, IsGrantedItsMemoryBeforeItGrows) {
  constexpr uint64_t kCeiling = 32 << 20;
  Ledger ledger(kCeiling);
  {
    // Free blocks stay resident, or not, by where earlier tests have left holes in the heap. They
    // are the process's, which the governor counts, so each reading is taken without them.
    const auto held_bytes = [] {
      trim_heap();
      return footprint_bytes();
    };
    const uint64_t held = held_bytes();
    const uint64_t allocated = heap_bytes();
    Grammar grammar([&](uint64_t bytes) { return ledger.grant(Use::requests, bytes); });
    Term state = grammar.repeat(grammar.text("a"), 0, 1 << 20);
    const auto match = [&] {
      for (int i = 0; i < 1 << 20; ++i) state = grammar.after(state, 'a');
    };
    EXPECT_THROW(match(), MemoryError);
    EXPECT_GT(ledger.used(), kCeiling / 2);
    EXPECT_LE(held_bytes(), held + ledger.used());
    EXPECT_LE(heap_bytes(), allocated + ledger.used());
  }
  EXPECT_EQ(ledger.used(), 0);
}

}  // namespace
}  // namespace tokspur
