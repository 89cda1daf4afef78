#include "engine/request_queue.h"

#include <gtest/gtest.h>

#include <string>

namespace tokspur {
namespace {

RequestQueue<char>::Time at_second(int second) {
  return RequestQueue<char>::Time(std::chrono::seconds(second));
}

std::string order_of(RequestQueue<char> queue) {
  std::string order;
  while (!queue.entries().empty()) order += queue.take();
  return order;
}

TEST(RequestQueue, GoesByKindAndThenByArrival) {
  RequestQueue<char> queue;
  queue.add('f', RequestKind::side, at_second(0));
  queue.add('d', RequestKind::sub_agent, at_second(0));
  queue.add('e', RequestKind::sub_agent, at_second(0));
  queue.add('a', RequestKind::main, at_second(1));
  queue.add('b', RequestKind::compaction, at_second(1));
  queue.add('c', RequestKind::main, at_second(2));
  EXPECT_EQ(order_of(queue), "abcdef");
  queue.drop_if([](char turn) { return turn == 'a' || turn == 'e'; });
  EXPECT_EQ(order_of(queue), "bcdf");
}

TEST(RequestQueue, EndlessMainTurnsStarveNothing) {
  for (const auto& [kind, window] :
       {std::pair{RequestKind::sub_agent, 10}, {RequestKind::side, 60}}) {
    RequestQueue<char> queue;
    queue.add('w', kind, at_second(0));
    int now = 0;
    for (; now < 1000; ++now) {
      queue.add('m', RequestKind::main, at_second(now));
      if (queue.take() == 'w') break;
    }
    EXPECT_EQ(now, window);
  }
}

}  // namespace
}  // namespace tokspur
