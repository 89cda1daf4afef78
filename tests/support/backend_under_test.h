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
#include "backend/check/operator_checks.h"
#include "backend/gpu/device.h"

namespace tokspur {

// NoSuchGpu from it skips the test, with that reason.
using BackendFactory = std::function<std::unique_ptr<Backend>(Ledger&)>;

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
    } catch (const NoSuchGpu& error) {
      GTEST_SKIP() << error.what();
    }
  }

  Ledger ledger_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace tokspur
