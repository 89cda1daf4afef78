#pragma once

#include <cstdint>

namespace tokspur {

// An index into a model's vocabulary.
using Token = int32_t;

}  // namespace tokspur
