#include "base/log.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <sstream>
#include <thread>

#include "base/format.h"
#include "base/log_writer.h"

namespace tokspur {
namespace {

// Standard error is a pipe that nobody reads until finish(). The parameter is its status flags.
class UnreadLog : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    ASSERT_EQ(pipe(ends_.data()), 0);
    fcntl(ends_[1], F_SETFL, O_NONBLOCK);
    while (write(ends_[1], "\n", 1) == 1) {
    }
    fcntl(ends_[1], F_SETFL, GetParam());
    dup2(ends_[1], STDERR_FILENO);
    close(ends_[1]);
  }

  // What was logged.
  std::string finish() {
    std::string text;
    std::thread reader([&] {
      std::array<char, 4096> buffer{};
      for (ssize_t got = 0; (got = read(ends_[0], buffer.data(), buffer.size())) > 0;) {
        text.append(buffer.data(), got);
      }
    });
    LogWriter::instance().flush();
    dup2(original_, STDERR_FILENO);
    reader.join();
    close(original_);
    close(ends_[0]);
    return text.substr(text.find_first_not_of('\n'));
  }

 private:
  std::array<int, 2> ends_{};
  int original_ = dup(STDERR_FILENO);
};

INSTANTIATE_TEST_SUITE_P(Pipes, UnreadLog, testing::Values(0, O_NONBLOCK));

TEST_P(UnreadLog, KeepsTheLatestLinesInOrderAndCountsTheRest) {
  constexpr int kLines = 3000;
  for (int i = 0; i < kLines; ++i) log_line(formatted("{} {}", i, std::string(200, 'x')));
  const std::string text = finish();
  EXPECT_LT(text.size(), LogWriter::kBacklogBytes + 1000);
  EXPECT_THAT(text, testing::HasSubstr("lines were dropped"));

  int next = 0;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('(')) {
      next += std::stoi(line.substr(1));
    } else {
      ASSERT_EQ(std::stoi(line.substr(line.find(' '))), next++);
    }
  }
  EXPECT_EQ(next, kLines);
}

TEST_P(UnreadLog, KeepsOnlyTheLatestProgressLine) {
  LogWriter& writer = LogWriter::instance();
  writer.write("first\n");
  for (int i = 0; i < 1000; ++i) writer.write(formatted("{} done", i));
  writer.write("");
  writer.write("last\n");
  EXPECT_EQ(finish(), "first\nlast\n");
}

}  // namespace
}  // namespace tokspur
