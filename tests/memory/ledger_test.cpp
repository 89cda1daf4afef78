#include "memory/ledger.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace tokspur {
namespace {

TEST(Ledger, RefusesWhatWouldPassTheCeiling) {
  Ledger ledger(4096);
  const Ledger::Grant weights = ledger.grant(Use::weights, 3072);
  EXPECT_THAT([&] { (void)ledger.grant(Use::kv_pages, 1025); },
              testing::ThrowsMessage<MemoryError>(testing::HasSubstr("3.0 KiB of the 4.0 KiB")));
  const Ledger::Grant rest = ledger.grant(Use::kv_pages, 1024);
  EXPECT_EQ(ledger.used(), 4096);
  EXPECT_EQ(ledger.used(Use::kv_pages), 1024);
}

TEST(Ledger, KeepsRoomForRequests) {
  Ledger ledger(100);
  ledger.set_request_room(20);
  EXPECT_THROW((void)ledger.grant(Use::kv_pages, 81), MemoryError);
  const Ledger::Grant small = ledger.grant(Use::requests, 5);
  const Ledger::Grant pages = ledger.grant(Use::kv_pages, 80);
  EXPECT_NO_THROW((void)ledger.grant(Use::requests, 15));
  EXPECT_EQ(ledger.excess(), 0);
  ledger.set_process_bytes(7);
  EXPECT_EQ(ledger.excess(), 7);
  EXPECT_EQ(ledger.peak(), 100);
}

TEST(Ledger, PooledBytesCountButAreGrantedFirst) {
  Ledger ledger(100);
  ledger.set_process_bytes(90, 30);
  const Ledger::Grant first = ledger.grant(Use::kv_pages, 20);
  EXPECT_EQ(ledger.used(), 90);
  EXPECT_THROW((void)ledger.grant(Use::kv_pages, 21), MemoryError);
  const Ledger::Grant second = ledger.grant(Use::kv_pages, 20);
  EXPECT_EQ(ledger.used(), 100);
  EXPECT_EQ(ledger.used(Use::process), 60);
}

TEST(Ledger, AGrantCountsOnceWhereverItMoves) {
  Ledger ledger;
  {
    Ledger::Grant first = ledger.grant(Use::scratch, 10);
    Ledger::Grant second = std::move(first);
    second = ledger.grant(Use::weights, 5);
    EXPECT_EQ(ledger.used(), 5);
  }
  EXPECT_EQ(ledger.used(), 0);
}

}  // namespace
}  // namespace tokspur
