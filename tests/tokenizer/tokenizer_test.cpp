// What `tokenizers` has no counterpart for: plain ranges, marks, raw bytes and GGUF's entries.
#include "tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "base/error.h"
#include "tokenizer/utf8.h"

namespace tokspur {
namespace {

using testing::ElementsAre;

// Ids 0 to 255 are the bytes. These follow.
enum : Token { ab = 256, abab, aa, two_spaces, start, think, think_more, unused, old_padding };

GgufVocabulary small_vocabulary(const std::string& pre) {
  static const std::vector<std::string> kByteSpellings = [] {
    std::vector<std::string> spellings(256);
    char32_t substitute = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
      append_utf8(spellings[byte], hidden ? substitute++ : byte);
    }
    return spellings;
  }();
  GgufVocabulary gguf{.path = "small.gguf", .model = "gpt2", .pre = pre, .bos = start};
  gguf.tokens.assign(kByteSpellings.begin(), kByteSpellings.end());
  gguf.tokens.insert(gguf.tokens.end(),
                     {"ab", "abab", "aa", "ĠĠ", "<|s|>", "<t>", "<t>>", "[PAD263]", "[PAD264]"});
  gguf.token_types.assign(start, 1);
  gguf.token_types.insert(gguf.token_types.end(), {3, 4, 4, 5, 4});
  gguf.merges = {"a b", "ab ab", "a a", "Ġ Ġ"};
  return gguf;
}

Tokenizer small_tokenizer(const std::string& pre = "qwen35") {
  return Tokenizer::from_gguf(small_vocabulary(pre));
}

std::string random_text(std::mt19937& random, const std::vector<std::string>& fragments) {
  std::string text;
  for (size_t count = random() % 12; count > 0; --count)
    text += fragments[random() % fragments.size()];
  return text;
}

std::vector<size_t> every_offset(const std::string& text) {
  std::vector<size_t> offsets(text.size() + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  return offsets;
}

TEST(Tokenizer, KnowsEachTokensKindAndBytes) {
  const Tokenizer tokenizer = small_tokenizer();
  EXPECT_EQ(tokenizer.size(), 265U);
  EXPECT_EQ(tokenizer.kind(two_spaces), TokenKind::ordinary);
  EXPECT_EQ(tokenizer.kind(start), TokenKind::control);
  EXPECT_EQ(tokenizer.kind(think), TokenKind::user_defined);
  for (const Token token : std::vector<Token>{unused, old_padding, 265, -1}) {
    EXPECT_EQ(tokenizer.kind(token), TokenKind::padding);
    EXPECT_EQ(tokenizer.bytes(token), "");
  }
  EXPECT_EQ(tokenizer.find("  "), two_spaces);
  EXPECT_EQ(tokenizer.find("<t>"), think);
  for (const char* absent : {"", "<t>a", "a<t>", "[PAD264]"}) EXPECT_FALSE(tokenizer.find(absent));
}

TEST(Tokenizer, SpellingsThatTouchAPlainRangeStayText) {
  const Tokenizer tokenizer = small_tokenizer();
  const auto encode = [&](std::string_view text, const std::vector<ByteRange>& plain) {
    return tokenizer.encode(text, {.plain = plain}).tokens;
  };
  EXPECT_THAT(encode("<t>><t>", {}), ElementsAre(think_more, think));
  EXPECT_THAT(encode("<t>><t>", {{3, 4}}), ElementsAre(think, '>', think));
  EXPECT_THAT(encode("<t><t>", {{2, 3}}), ElementsAre('<', 't', '>', think));
  EXPECT_THAT(encode("<t>", {{1, 1}}), ElementsAre(think));
  EXPECT_THAT(encode("<|s|>abab<|s|>", {{6, 7}, {7, 8}}), ElementsAre(start, abab, start));
}

TEST(Tokenizer, PlainRangesChangeNothingElse) {
  const Tokenizer tokenizer = small_tokenizer();
  std::mt19937 random(2);
  for (int round = 0; round < 1000; ++round) {
    const std::string text = random_text(random, {"a", "b", " ", "\n", "\u0301", "<", "'s"});
    std::vector<ByteRange> plain;
    for (size_t at = random() % 3; at + 2 <= text.size(); at += 2 + random() % 3) {
      plain.push_back({at, at + 2});
    }
    ASSERT_EQ(tokenizer.encode(text, {.plain = plain}).tokens, tokenizer.encode(text));
  }
}

TEST(Tokenizer, AnyBytesRoundTripAndMarksCountTheTokensBeforeThem) {
  std::mt19937 random(3);
  for (const char* pre : {"qwen35", "qwen2", "llama-bpe", "smollm", "gpt-2"}) {
    const Tokenizer tokenizer = small_tokenizer(pre);
    for (int round = 0; round < 500; ++round) {
      const std::string text = random_text(random, {"a",
                                                    "b",
                                                    " ",
                                                    "\n",
                                                    "1",
                                                    "'",
                                                    "<t>",
                                                    ">",
                                                    "\x80",
                                                    "\xf0\x9f",
                                                    "\xff",
                                                    "\u3000",
                                                    {'\0'}});
      const Encoding encoding = tokenizer.encode(text, {.marks = every_offset(text)});
      ASSERT_EQ(tokenizer.decode(encoding.tokens), text);
      std::vector<size_t> expected;
      for (size_t i = 0; i < encoding.tokens.size(); ++i) {
        expected.insert(expected.end(), tokenizer.bytes(encoding.tokens[i]).size(), i);
      }
      expected.push_back(encoding.tokens.size());
      ASSERT_EQ(encoding.tokens_before, expected);
    }
  }
}

// More text than it remembers, with other marks and neighbours each time.
TEST(Tokenizer, TextThatComesAgainIsEncodedAsAfresh) {
  const Tokenizer used = small_tokenizer();
  std::mt19937 random(3);
  std::vector<std::string> stretches(40);
  for (std::string& stretch : stretches) {
    while (stretch.size() < 70) stretch += random_text(random, {"ab", "a", "  ", "e\u0301"});
  }
  for (int round = 0; round < 300; ++round) {
    std::string text = random_text(random, {"<t>", "x"}) + "<t>";
    const size_t start = text.size();
    text += stretches[random() % 40] + "<|s|>" + stretches[random() % 40] + "<t>";
    if (round % 50 == 0) text += std::string(300'000 + round, 'x');
    const std::vector<size_t> marks = {start + 9 * (random() % 3), text.size()};
    const Encoding again = used.encode(text, {.marks = marks});
    ASSERT_EQ(again.tokens, used.encode(text));
    ASSERT_EQ(again.tokens_before, small_tokenizer().encode(text, {.marks = marks}).tokens_before);
  }
}

TEST(Tokenizer, MarksFollowNormalisation) {
  const std::string text = "e\u0301ab\xff\u0301<t>";
  const Encoding encoding = small_tokenizer().encode(text, {.marks = every_offset(text)});
  EXPECT_THAT(encoding.tokens, ElementsAre(0xc3, 0xa9, ab, 0xff, 0xcc, 0x81, think));
  EXPECT_THAT(encoding.tokens_before, ElementsAre(0, 0, 0, 2, 2, 3, 4, 5, 6, 6, 6, 7));
}

TEST(Tokenizer, MarksPassOverBytesThatHaveNoToken) {
  GgufVocabulary gguf = small_vocabulary("smollm");
  gguf.token_types[4] = 5;
  const std::string text = "x\4\4y";
  const Encoding encoding = Tokenizer::from_gguf(gguf).encode(text, {.marks = every_offset(text)});
  EXPECT_THAT(encoding.tokens, ElementsAre('x', 'y'));
  EXPECT_THAT(encoding.tokens_before, ElementsAre(0, 1, 1, 1, 2));
}

TEST(Tokenizer, AddsOneBosWhereTheModelWantsIt) {
  const Tokenizer llama = small_tokenizer("llama-bpe");
  EXPECT_THAT(llama.encode("x"), ElementsAre('x'));
  EXPECT_THAT(llama.encode("<|s|>x", {.add_bos = true}).tokens, ElementsAre(start, 'x'));
  const Encoding encoding = llama.encode("x", {.add_bos = true, .marks = every_offset("x")});
  EXPECT_THAT(encoding.tokens, ElementsAre(start, 'x'));
  EXPECT_THAT(encoding.tokens_before, ElementsAre(1, 2));
  EXPECT_THAT(small_tokenizer().encode("x", {.add_bos = true}).tokens, ElementsAre('x'));
}

// Quadratic time would take hours on any of these.
TEST(Tokenizer, EncodesAMegabyteOfOneThing) {
  const Tokenizer tokenizer = small_tokenizer();
  for (const std::string unit : {"a", " ", "\n ", "\u0301\u0323", "<|s", "\x80"}) {
    std::string text;
    while (text.size() < 1 << 20) text += unit;
    const Encoding encoding = tokenizer.encode(text, {.marks = every_offset(text)});
    EXPECT_EQ(tokenizer.decode(encoding.tokens).size(), text.size());
  }
}

TEST(Tokenizer, NamesWhatIsWrongWithAGguf) {
  const auto error_of = [](void (*damage)(GgufVocabulary&)) -> std::string {
    GgufVocabulary gguf = small_vocabulary("qwen2");
    damage(gguf);
    try {
      Tokenizer::from_gguf(gguf);
    } catch (const FileError& error) {
      return error.what();
    }
    return "no error";
  };
  const auto says = [](const char* cause) {
    return testing::AllOf(testing::StartsWith("small.gguf: "), testing::HasSubstr(cause));
  };
  EXPECT_THAT(error_of([](auto& gguf) { gguf.model = "llama"; }), says("'llama'"));
  EXPECT_THAT(error_of([](auto& gguf) { gguf.pre = "tekken"; }), says("'tekken'"));
  EXPECT_THAT(error_of([](auto& gguf) { gguf.token_types.pop_back(); }), says("264 token types"));
  EXPECT_THAT(error_of([](auto& gguf) { gguf.token_types[7] = 9; }), says("unknown type 9"));
  EXPECT_THAT(error_of([](auto& gguf) { gguf.merges[0] = "ab"; }), says("not a pair"));
  EXPECT_THAT(error_of([](auto& gguf) { gguf.merges[0] = "b a"; }), says("'b a'"));
  EXPECT_THAT(error_of([](auto& gguf) { gguf.eos = 265; }), says("EOS"));
}

}  // namespace
}  // namespace tokspur
