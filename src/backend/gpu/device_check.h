// The check of a GPU at its first start.
#pragma once

#include <vector>

#include "backend/check/self_check.h"
#include "backend/gpu/device.h"

namespace tokspur {

// Runs every kernel of the device's library, unless wrong packed matmuls settle the matter first.
std::vector<CheckResult> check_device(Device& device);

}  // namespace tokspur
