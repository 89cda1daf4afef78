// The "cache" section of /status.
#pragma once

#include "server/json.h"

namespace tokspur {

struct CacheStatus;

JsonText cache_status_json(const CacheStatus& status);

}  // namespace tokspur
