#include "engine/request_queue.h"

#include <gtest/gtest.h>

#include <string>

namespace tokspur {
namespace {

TurnQueue<char>::Time at_second(int second) {
  return TurnQueue<char>::Time(std::chrono::seconds(second));
}

std::string order_of(TurnQueue<char> queue) {
  std::string order;
  while (!queue.entries().empty()) order += queue.take();
  return order;
}

TEST(TurnQueue, GoesByKindAndThenByArrival) {
  TurnQueue<char> queue;
  queue.add('f', TurnKind::side, at_second(0));
  queue.add('d', TurnKind::sub_agent, at_second(0));
  queue.add('e', TurnKind::sub_agent, at_second(0));
  queue.add('a', TurnKind::main, at_second(1));
  queue.add('b', TurnKind::compaction, at_second(1));
  queue.add('c', TurnKind::main, at_second(2));
  EXPECT_EQ(order_of(queue), "abcdef");
  queue.drop_if([](char turn) { return turn == 'a' || turn == 'e'; });
  EXPECT_EQ(order_of(queue), "bcdf");
}

TEST(TurnQueue, EndlessMainTurnsStarveNothing) {
  for (const auto& [kind, window] : {std::pair{TurnKind::sub_agent, 10}, {TurnKind::side, 60}}) {
    TurnQueue<char> queue;
    queue.add('w', kind, at_second(0));
    int now = 0;
    for (; now < 1000; ++now) {
      queue.add('m', TurnKind::main, at_second(now));
      if (queue.take() == 'w') break;
    }
    EXPECT_EQ(now, window);
  }
}

}  // namespace
}  // namespace tokspur
