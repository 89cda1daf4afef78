// A served model's efforts of thinking, in the words of each agent.
#pragma once

#include <map>
#include <string>

#include "launch/agent_setup.h"

namespace tokspur {

// The server's effort if the model has that level; otherwise the next above it, or the highest.
std::string effort_level(const AgentServer& server);

// By name, the marks that agents.h lists for efforts.
std::map<std::string, std::string> effort_marks(const AgentServer& server);

}  // namespace tokspur
