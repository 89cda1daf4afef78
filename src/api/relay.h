// Carries a turn's updates, or its failure, to a client of any protocol.
#pragma once

#include <exception>
#include <functional>
#include <string>

#include "api/exchange.h"
#include "engine/engine.h"

namespace tokspur {

ApiResponse response_for(const std::exception& error);

// One protocol's server-sent events.
struct EventFormat {
  std::string opening;
  std::function<std::string()> keep_alive;  // a real event: some agents' time-outs ignore comments
  std::function<std::string(const TurnUpdate&)> update;
  std::function<std::string(const ApiResponse&)> failure;
};

// Sends the opening at once, and something every few seconds until the turn has ended.
void stream_turn(TurnHandle turn, const EventFormat& format, Responder& responder);

// The whole turn as one update. Throws what made it fail.
TurnUpdate await_turn(TurnHandle turn, Responder& responder);

}  // namespace tokspur
