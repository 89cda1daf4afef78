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
