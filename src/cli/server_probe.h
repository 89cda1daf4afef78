// Asking a server that is already running what it serves.
#pragma once

#include <optional>
#include <string>

#include "cli/agent_setup.h"

namespace tokspur {

// Nothing if no program listens at `url`. Waits while the server loads its model. Throws Error if
// it refuses the key, or is not tokspur.
std::optional<AgentServer> find_running_server(const std::string& url, const std::string& key);

}  // namespace tokspur
