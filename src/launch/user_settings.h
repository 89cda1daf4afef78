// The user's own set-up of an agent, where it meets ours. Theirs is kept, but cannot send a
// request anywhere else: it is overruled or, where that is impossible, refused with an Error.
#pragma once

#include "launch/agent_setup.h"

namespace tokspur {

// Whether `name` is among the agent's `hidden` variables.
bool is_hidden(const Agent& agent, std::string_view name);

// Needs no server, so it can come before a model is loaded.
void refuse_other_routes(const Agent& agent, const std::vector<std::string>& arguments);

// `setup` has only our arguments so far, and gets the user's after them.
void add_user_settings(const Agent& agent, const std::string& server_host,
                       std::vector<std::string> arguments, const Environment& environment,
                       AgentSetup& setup);

}  // namespace tokspur
