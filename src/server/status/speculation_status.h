// What speculation gave, for `timings` and for /status.
#pragma once

#include "server/json.h"

namespace tokspur {

struct SpeculationStatus;
struct AcceptanceStats;

JsonText::Members acceptance_members(const AcceptanceStats& acceptance);
JsonText speculation_status_json(const SpeculationStatus& status);

}  // namespace tokspur
