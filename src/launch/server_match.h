// Whether a server is what the user asked `launch` for. An agent takes the screen at once, so a
// difference is an error and not a line in the log.
#pragma once

#include "launch/launch.h"
#include "launch/server_probe.h"

namespace tokspur {

// Throws Error if a server that was already running does not meet a flag that was given.
void require_flags_met(const FoundServer& server, const LaunchOptions& options);

// Throws Error if the model is on the CPU of a machine with a GPU, and nobody asked for that.
void require_expected_device(const FoundServer& server, const LaunchOptions& options);

}  // namespace tokspur
