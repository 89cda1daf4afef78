// How a request gets memory as it finds that it needs some.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "memory/ledger.h"

namespace tokspur {

// A request that the ceiling could not hold even if the server had nothing else to do.
class RequestTooLarge : public RequestError {
 public:
  explicit RequestTooLarge(const std::string& message) : RequestError("", message) {}
};

// Grants `bytes` more to something that has `held` already. Throws MemoryError for now, or
// RequestTooLarge for good.
using Admission = std::function<Ledger::Grant(uint64_t bytes, uint64_t held)>;

// The grants for something that only grows. Without an Admission it is granted anything.
class GrowingGrant {
 public:
  // Each grant is a multiple of `step` bytes.
  explicit GrowingGrant(Admission admit = nullptr, uint64_t step = 256 << 10)
      : admit_(std::move(admit)), step_(step) {}

  // To be called before it grows to `bytes` in all.
  void cover(uint64_t bytes) {
    if (bytes <= bytes_ || !admit_) return;
    const uint64_t more = round_up(bytes - bytes_, step_);
    grants_.push_back(admit_(more, bytes_));
    bytes_ += more;
  }

  uint64_t bytes() const { return bytes_; }

 private:
  Admission admit_;
  uint64_t step_;
  std::vector<Ledger::Grant> grants_;
  uint64_t bytes_ = 0;
};

}  // namespace tokspur
