#include "api/relay.h"

#include <algorithm>
#include <iterator>

namespace tokspur {
namespace {

constexpr std::chrono::milliseconds kClientCheckInterval{50};
constexpr std::chrono::seconds kKeepAliveInterval{5};

}  // namespace

ApiResponse response_for(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const RequestError*>(&error)) {
    const char* code =
        error_is<ContextOverflow>(error) ? "context_length_exceeded" : "invalid_request";
    return error_response(400, code, error.what(), refusal->field());
  }
  if (error_is<QueueFull>(error)) return error_response(503, "server_busy", error.what());
  if (error_is<MemoryError>(error) || error_is<std::bad_alloc>(error)) {
    return error_response(503, "out_of_memory", error.what());
  }
  return error_response(500, "internal_error", error.what());
}

void stream_turn(TurnHandle turn, const EventFormat& format, Responder& responder) {
  responder.stream(format.opening);
  auto last_sent = std::chrono::steady_clock::now();
  for (bool ended = false; !ended;) {
    responder.check_client();
    std::string events;
    try {
      const TurnUpdate update = turn.wait(kClientCheckInterval);
      ended = update.summary.has_value();
      events = format.update(update);
    } catch (const std::exception& error) {
      ended = true;
      events = format.failure(response_for(error));
    }
    const auto now = std::chrono::steady_clock::now();
    if (events.empty() && now - last_sent < kKeepAliveInterval) continue;
    responder.stream(events.empty() ? format.keep_alive() : events);
    last_sent = now;
  }
}

TurnUpdate await_turn(TurnHandle turn, Responder& responder) {
  TurnUpdate whole;
  while (!whole.summary) {
    responder.check_client();
    TurnUpdate update = turn.wait(kClientCheckInterval);
    std::move(update.events.begin(), update.events.end(), std::back_inserter(whole.events));
    std::move(update.tokens.begin(), update.tokens.end(), std::back_inserter(whole.tokens));
    whole.summary = std::move(update.summary);
  }
  return whole;
}

}  // namespace tokspur
