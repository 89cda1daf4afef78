#include "hub/checksum.h"

#include <gmock/gmock.h>

#include <random>

namespace tokspur {
namespace {

std::string hex_of(Checksum checksum, std::string_view bytes) {
  checksum.add(bytes);
  return checksum.hex();
}

TEST(Checksum, GivesWhatSha256sumAndGitDo) {
  const std::string million(1'000'000, 'a');
  const Checksum sha256 = Checksum::sha256();
  EXPECT_EQ(hex_of(sha256, ""), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(hex_of(sha256, million.substr(0, 56)),
            "b35439a4ac6f0948b6d6f9e3c6af0f5f590ce20f1bde7090ef7970686ec6738a");
  EXPECT_EQ(hex_of(sha256, million),
            "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
  EXPECT_EQ(hex_of(Checksum::git_blob(0), ""), "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
  EXPECT_EQ(hex_of(Checksum::git_blob(million.size()), million),
            "de1fbf0c2f34f67f01f355f31ed0cf7319643c5e");
}

TEST(Checksum, IsTheSameHoweverTheBytesAreCutAndHoweverOftenItIsRead) {
  std::mt19937 random(1);
  Checksum running = Checksum::sha256();
  std::string all;
  for (int part = 0; part < 200; ++part) {
    std::string bytes(random() % 200, ' ');
    for (char& byte : bytes) byte = static_cast<char>(random());
    running.add(bytes);
    all += bytes;
    ASSERT_EQ(running.hex(), hex_of(Checksum::sha256(), all));
  }
}

}  // namespace
}  // namespace tokspur
