// From a prompt or a conversation to a request with the model's defaults and a fresh seed.
#pragma once

#include "engine/served_model.h"
#include "engine/turn.h"

namespace tokspur {

// Throws RequestError if the model has no template, or its template refuses the conversation.
Prompt render_chat(const ServedModel& model, const Conversation& conversation);

TurnRequest chat_request(const ServedModel& model, const Conversation& conversation);
TurnRequest completion_request(const ServedModel& model, std::vector<Token> prompt);

// Temperature 0 asks for the model's likeliest token, so it also drops the recommended penalties.
void set_temperature(Sampling& recommended, float temperature);

}  // namespace tokspur
