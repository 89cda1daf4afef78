#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "support/temporary_folder.h"

namespace tokspur {

// Each test starts with an empty cache folder, and leaves the user's alone.
class WithPrivateCache : public testing::Test {
 protected:
  void SetUp() override { setenv("XDG_CACHE_HOME", cache_.path().c_str(), 1); }
  void TearDown() override { unsetenv("XDG_CACHE_HOME"); }

  TemporaryFolder cache_;
};

}  // namespace tokspur
