#include "sampling/stop_strings.h"

#include <gtest/gtest.h>

#include <random>

namespace tokspur {
namespace {

TEST(StopStrings, AStopSpreadOverPiecesIsNeverShown) {
  StopStrings stops({"##END", ""});
  EXPECT_EQ(stops.add("ok #"), "ok ");
  EXPECT_EQ(stops.add("#E"), "");
  EXPECT_EQ(stops.add("ND more"), "");
  EXPECT_EQ(stops.match(), "##END");
  EXPECT_EQ(stops.add("after") + stops.flush(), "");
}

TEST(StopStrings, AFalseStartIsReleasedAtTheEnd) {
  StopStrings stops({"##END"});
  EXPECT_EQ(stops.add("ok ###E"), "ok #");
  EXPECT_EQ(stops.flush(), "##E");
  EXPECT_EQ(stops.match(), "");
}

TEST(StopStrings, TheResultDoesNotDependOnTheCuts) {
  std::mt19937 random(3);
  const auto letters = [&](size_t count) {
    std::string text;
    while (text.size() < count) text += static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int trial = 0; trial < 1000; ++trial) {
    const std::string text = letters(30);
    const std::string longer = letters(5);
    const std::string shorter = letters(3);
    const auto end_of = [&](const std::string& stop) {
      return std::min(text.find(stop), text.size()) + stop.size();
    };
    const std::string& first = end_of(longer) <= end_of(shorter) ? longer : shorter;
    StopStrings stops({shorter, longer});
    std::string shown;
    for (size_t at = 0, step = 0; at < text.size(); at += step) {
      step = 1 + random() % 6;
      shown += stops.add(text.substr(at, step));
    }
    ASSERT_EQ(shown + stops.flush(), text.substr(0, text.find(first)));
  }
}

}  // namespace
}  // namespace tokspur
