// How a back end is described to the shared suites.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "base/error.h"

namespace tokspur {

// A DeviceError from it skips the test, with that reason.
using BackendFactory = std::function<std::unique_ptr<Backend>(Ledger&)>;

// The largest error allowed in a value, as a share of the root mean square of what the reference
// computes for that row (before it is added to x).
struct Tolerances {
  double project = 0;
  double attend = 0;
  double delta_net = 0;
  double feed_forward = 0;
};

enum class SuiteSize : uint8_t {
  full,
  small,  // the same cases over fewer rows, for emulators
};

struct BackendUnderTest {
  std::string name;  // letters, digits and underscores
  BackendFactory make;
  Tolerances prefill;
  Tolerances decode;
  bool phases_agree = true;  // bit for bit
  SuiteSize size = SuiteSize::full;
  std::vector<BackendFactory> twins;  // must give the same bytes: other thread counts
};

// With it, testing::PrintToStringParamName() names an instantiation.
inline std::ostream& operator<<(std::ostream& out, const BackendUnderTest& subject) {
  return out << subject.name;
}

class BackendTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void SetUp() override {
    try {
      backend_ = GetParam().make(ledger_);
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  Ledger ledger_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace tokspur
