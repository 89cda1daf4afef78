#include "tokenizer/utf8.h"

#include <gmock/gmock.h>

#include <random>

namespace tokspur {
namespace {

TEST(Utf8, EveryScalarValueRoundTrips) {
  for (char32_t code_point = 0; code_point <= 0x110000; ++code_point) {
    const bool scalar = code_point < 0xd800 || (code_point >= 0xe000 && code_point < 0x110000);
    std::string text;
    append_utf8(text, code_point);
    const Utf8Character read = decode_utf8(text, 0);
    ASSERT_TRUE(read.code_point == (scalar ? code_point : kReplacementCharacter) &&
                read.size == text.size() && read.state == Utf8Character::State::valid)
        << uint32_t{code_point};
  }
}

TEST(Utf8, EachMaximalPartOfACharacterIsReplacedOnce) {
  EXPECT_EQ(to_valid_utf8("\xc0\xaf"), "\ufffd\ufffd");                      // overlong
  EXPECT_EQ(to_valid_utf8("\xe0\x9f\x80"), "\ufffd\ufffd\ufffd");            // overlong
  EXPECT_EQ(to_valid_utf8("\xed\xa0\x80"), "\ufffd\ufffd\ufffd");            // a surrogate
  EXPECT_EQ(to_valid_utf8("\xf4\x90\x80\x80"), "\ufffd\ufffd\ufffd\ufffd");  // above U+10FFFF
  EXPECT_EQ(to_valid_utf8("\xf0\x9f\xa6x\xe2\x82"), "\ufffdx\ufffd");
  EXPECT_FALSE(is_valid_utf8("x\xe2\x82"));
  EXPECT_TRUE(is_valid_utf8("x\u20ac\ufffd"));
}

TEST(Utf8Assembler, HoldsBackACharacterUntilItIsWhole) {
  Utf8Assembler assembler;
  EXPECT_EQ(assembler.push("x\xf0\x9f"), "x");
  EXPECT_EQ(assembler.push("\xa6"), "");
  EXPECT_EQ(assembler.push("\x80"), "\U0001f980");
  EXPECT_EQ(assembler.push("\xa6"), "\ufffd");
  EXPECT_EQ(assembler.push("\xf0\x9f"), "");
  EXPECT_EQ(assembler.finish(), "\ufffd");
  EXPECT_EQ(assembler.finish(), "");
}

TEST(Utf8Assembler, GivesTheSameTextHoweverTheBytesAreCut) {
  const std::string alphabet = "x\x80\x9f\xa6\xbf\xc2\xe0\xe2\xed\xf0\xf4\xff";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    Utf8Assembler assembler;
    std::string bytes;
    std::string text;
    for (int part = 0; part < 6; ++part) {
      std::string some(random() % 4, ' ');
      for (char& byte : some) byte = alphabet[random() % alphabet.size()];
      const std::string delta = assembler.push(some);
      ASSERT_TRUE(is_valid_utf8(delta));
      bytes += some;
      text += delta;
    }
    ASSERT_EQ(text + assembler.finish(), to_valid_utf8(bytes));
  }
}

}  // namespace
}  // namespace tokspur
