// The `device` and `machine` sections of /status.
#pragma once

#include "api/json.h"
#include "cli/loading.h"

namespace tokspur {

JsonText device_status_json(LoadedModel& loaded);
JsonText machine_status_json();

}  // namespace tokspur
