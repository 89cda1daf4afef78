// What speculation gave, for `timings` and for /status.
#pragma once

#include "server/json.h"

namespace tokspur {

struct SpeculationStatus;
struct Yields;

JsonText::Members yield_members(const Yields& yields);
JsonText speculation_status_json(const SpeculationStatus& status);

}  // namespace tokspur
