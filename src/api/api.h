// The way into the API.
#pragma once

#include "api/exchange.h"

namespace tokspur {

class Engine;

// Answers any request, a faulty one with an error. Throws only ClientLeft. Safe on any thread.
void answer_request(Engine& engine, const ApiRequest& request, Responder& responder);

}  // namespace tokspur
