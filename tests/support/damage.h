// What a reader must do with a bad file: throw a FileError that names it.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "backend/check/random_tensors.h"
#include "base/error.h"
#include "support/temporary_folder.h"

namespace tokspur {

inline testing::AssertionResult refuses(const std::function<void()>& read, const std::string& file,
                                        const std::string& cause) {
  try {
    read();
  } catch (const FileError& error) {
    const std::string message = error.what();
    const size_t at = message.find(file + ": ");
    const bool named = at != std::string::npos && message.find(cause, at) != std::string::npos;
    return testing::AssertionResult(named) << message;
  }
  return testing::AssertionFailure() << "it was accepted";
}

// Writes `contents` again and again with a few of its first `header` bytes changed. Some changes
// are harmless, but any failure other than a FileError, or a crash, fails the test.
inline void expect_read_or_refused(const TemporaryFolder& folder, const std::string& name,
                                   const std::string& contents, uint32_t header, int rounds,
                                   const std::function<void(const std::filesystem::path&)>& read) {
  const std::filesystem::path path = folder.write(name, contents);
  read(path);
  Random random(1);
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string damaged = contents.substr(0, header);
    for (int i = 0; i <= round % 3; ++i) {
      char& byte = damaged[random.below(header)];
      const int choices[] = {0, 0xff, byte + 1, byte - 1, byte ^ 1 << random.below(8)};
      byte = static_cast<char>(choices[random.below(std::size(choices))]);
    }
    std::fstream(path, std::ios::binary | std::ios::in | std::ios::out) << damaged;
    try {
      read(path);
    } catch (const FileError& error) {
      ASSERT_TRUE(std::string(error.what()).starts_with(folder.path().string())) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, rounds / 2);
}

}  // namespace tokspur
