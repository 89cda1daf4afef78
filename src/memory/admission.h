// How a request gets memory as it finds that it needs some.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "base/numbers.h"
#include "memory/ledger.h"

namespace tokspur {

// Grants memory for a request. Throws MemoryError for now, or RequestError for good.
using Admission = std::function<Ledger::Grant(uint64_t bytes)>;

// The grants for something that only grows. Without an Admission it is granted anything.
class GrowingGrant {
 public:
  explicit GrowingGrant(Admission admit = nullptr) : admit_(std::move(admit)) {}

  // To be called before it grows to `bytes` in all.
  void cover(uint64_t bytes) {
    constexpr uint64_t kStep = 256 << 10;
    if (bytes <= bytes_ || !admit_) return;
    const uint64_t more = round_up(bytes - bytes_, kStep);
    grants_.push_back(admit_(more));
    bytes_ += more;
  }

 private:
  Admission admit_;
  std::vector<Ledger::Grant> grants_;
  uint64_t bytes_ = 0;
};

}  // namespace tokspur
