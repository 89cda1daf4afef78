// The handler of each route. One that throws has sent nothing.
#pragma once

#include "api/exchange.h"
#include "api/json.h"
#include "engine/engine.h"

namespace tokspur {

void answer_chat_completion(Engine& engine, const Field& body, Responder& responder);
void answer_completion(Engine& engine, const Field& body, Responder& responder);

// These never wait for the model.
void answer_tokenize(Engine& engine, const Field& body, Responder& responder);
void answer_apply_template(Engine& engine, const Field& body, Responder& responder);
void answer_models(Engine& engine, const Field& body, Responder& responder);
void answer_model(Engine& engine, const Field& body, Responder& responder);
void answer_health(Engine& engine, const Field& body, Responder& responder);

}  // namespace tokspur
