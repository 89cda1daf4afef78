#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <vector>

#include "base/byte_order_mark.h"
#include "base/error.h"
#include "base/format.h"
#include "base/mapped_file.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "base/percent.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Numbers, EveryHalfHasItsDefinedValueAndMidpointsRoundToEven) {
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const auto fraction = static_cast<float>(bits & 0x3ff);
    const float value =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    ASSERT_EQ(f16_to_float(bits), value);
    ASSERT_EQ(float_to_f16(-value), bits | 0x8000);
    const float middle = value + std::ldexp(1.0F, std::max(exponent, 1) - 26);
    ASSERT_EQ(float_to_f16(middle), bits + bits % 2);
    ASSERT_EQ(float_to_f16(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(float_to_f16(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
  EXPECT_EQ(f16_to_float(float_to_f16(1e9F)), INFINITY);
}

TEST(Numbers, BfloatRoundsToEven) {
  EXPECT_EQ(bf16_to_float(float_to_bf16(257)), 256);
  EXPECT_EQ(bf16_to_float(float_to_bf16(259)), 260);
  EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(NAN))));
}

TEST(Format, SizesUseTheLargestUnitThatFits) {
  EXPECT_EQ(formatted_bytes(1023), "1023 B");
  EXPECT_EQ(formatted_bytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(formatted_bytes(uint64_t{1} << 51), "2048.0 TiB");
}

TEST(MappedFile, StaysReadableAfterRelease) {
  const TemporaryFolder folder;
  const std::string contents(100000, 'w');
  const MappedFile file(folder.write("weights", contents));
  file.release(file.bytes().subspan(5000, 70000));
  EXPECT_EQ(file.text(), contents);
  EXPECT_EQ(read_file(folder.write("empty", "")), "");
}

TEST(MappedFile, ErrorsNameTheFileAndTheCause) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink("blob", folder.path() / "link");
  EXPECT_THAT([&] { read_file(folder.path() / "link"); },
              ThrowsMessage<FileError>(AllOf(HasSubstr("/link:"), HasSubstr("blob"))));
  EXPECT_THAT([&] { read_file(folder.path() / "absent"); },
              ThrowsMessage<FileError>(HasSubstr("absent: No such file")));
  EXPECT_THAT([&] { read_file(folder.path()); }, ThrowsMessage<FileError>(HasSubstr("a folder")));
}

TEST(ParallelFor, VisitsEachIndexOnceAndPassesErrorsOn) {
  std::vector<std::atomic<int>> visits(1000);
  parallel_for(visits.size(), [&](size_t i) { ++visits[i]; });
  for (const std::atomic<int>& count : visits) ASSERT_EQ(count, 1);
  const auto fail_once = [](size_t i) {
    if (i == 7) throw Error("seven");
  };
  EXPECT_THROW(parallel_for(100, fail_once), Error);
}

TEST(Percent, EncodesAllButSlashesAndDecodesOnlyWholeEscapes) {
  EXPECT_EQ(percent_encoded("Q4_K/a b+é%?#.gguf"), "Q4_K/a%20b%2B%C3%A9%25%3F%23.gguf");
  EXPECT_EQ(percent_decoded("a+b%2fc%zz%4"), "a+b/c%zz%4");
  EXPECT_EQ(percent_decoded(std::string_view("%41").substr(0, 2)), "%4");
  EXPECT_EQ(percent_decoded(std::string_view("%41").substr(0, 0)), "");
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  EXPECT_EQ(percent_decoded(percent_encoded(bytes)), bytes);
}

TEST(ByteOrderMark, GoesOnlyFromTheStart) {
  EXPECT_EQ(without_byte_order_mark("\uFEFF[\uFEFF]"), "[\uFEFF]");
  EXPECT_EQ(without_byte_order_mark("[]"), "[]");
}

}  // namespace
}  // namespace tokspur
