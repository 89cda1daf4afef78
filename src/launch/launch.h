// Starts a coding agent against a server, and that server if none is running.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "runtime/options.h"
#include "server/http/server.h"

namespace tokspur {

struct Agent;
struct ServedModel;

struct LaunchOptions {
  const Agent* agent = nullptr;
  std::vector<std::string> arguments;  // the agent's
  ModelOptions model;
  std::set<std::string> given;  // the long names of our flags on the command line
};

// What the process does while its server answers. The result is the exit status.
using WhileServing = std::function<int(uint16_t port, const ServedModel&)>;

// Calls `serve` if no server is running at `address`. The result is the agent's exit status.
int launch_agent(const LaunchOptions& options, const ServerOptions& address,
                 const std::function<int(const WhileServing&)>& serve);

}  // namespace tokspur
