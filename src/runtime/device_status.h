// The `device` and `machine` sections of /status.
#pragma once

#include "runtime/loading.h"
#include "server/json.h"

namespace tokspur {

JsonText device_status_json(LoadedModel& loaded);
JsonText machine_status_json();

}  // namespace tokspur
