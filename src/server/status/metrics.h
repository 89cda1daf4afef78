// The figures of /status in Prometheus's text format.
#pragma once

#include <string>

#include "server/json.h"

namespace tokspur {

// What `status` lacks is left out.
std::string prometheus_text(const Field& status);

}  // namespace tokspur
