#include "api/chat_turn.h"

#include <algorithm>

#include "api/history.h"
#include "api/requester.h"
#include "engine/turn_request.h"

namespace tokspur {
namespace {

Conversation whole_conversation(const ChatAsk& ask, const ThinkingDefaults& defaults) {
  Conversation conversation = ask.conversation;
  conversation.tools = ask.tools.tools();
  if (conversation.effort.empty()) conversation.effort = defaults.effort;
  if (!ask.guidance.empty()) {
    // After the instructions, where it stays as the conversation grows.
    std::vector<Message>& messages = conversation.messages;
    const auto place = std::find_if(messages.begin(), messages.end(), [](const Message& message) {
      return message.role != Role::system && message.role != Role::developer;
    });
    messages.insert(place, {.role = Role::system, .text = ask.guidance});
  }
  return conversation;
}

}  // namespace

void read_effort(const Field& effort, ChatAsk& ask) {
  if (!effort.given()) return;
  ask.conversation.effort = *effort.text();
  if (ask.conversation.effort.empty()) return;
  effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
}

void read_thinking_budget(const Field& tokens, ChatAsk& ask) {
  if (const auto budget = tokens.integer(-1)) {
    ask.demands.thinking_budget = *budget < 0 ? SIZE_MAX : *budget;
  }
}

void read_thinking_switch(const Field& thinking, ChatAsk& ask) {
  if (!thinking.given()) return;
  ask.conversation.thinking =
      thinking["type"].one_of({"enabled", "adaptive", "disabled"}) != "disabled";
  read_thinking_budget(thinking["budget_tokens"], ask);
}

void read_verbosity(const Field& verbosity, ChatAsk& ask) {
  if (!verbosity.given()) return;
  const std::string level = verbosity.one_of({"low", "medium", "high"});
  if (level == "low") append_part(ask.guidance, "Keep your answers brief.");
  if (level == "high") append_part(ask.guidance, "Give thorough, detailed answers.");
}

void read_output_format(const Field& format, const Field& details, ChatAsk& ask) {
  if (!format["type"].given()) return;
  const std::string type = format["type"].one_of({"text", "json_object", "json_schema"});
  if (type == "text") return;
  // Clients of llama.cpp give json_object a schema.
  const Field schema = (type == "json_schema" ? details.required() : format)["schema"];
  if (!schema.given()) {
    ask.demands.output_schema = kAnyJsonObject;
    return;
  }
  ask.demands.output_schema = schema.object_json();
  append_part(ask.guidance,
              "Write your answer as JSON that meets this schema, and nothing else:\n" +
                  ask.demands.output_schema);
  append_part(ask.guidance, details["description"].text().value_or(""));
}

TurnRequest chat_turn(const Query& query, const ChatAsk& ask) {
  const ThinkingDefaults& defaults = query.service.thinking;
  const Conversation conversation = whole_conversation(ask, defaults);
  TurnRequest request = chat_request(query.model(), conversation,
                                     read_requester(query.request, query.body, conversation));
  // The engine forbids calls to tools that it has put back itself.
  const bool forbidden = request.demands.tool_choice == ToolChoice::none;
  request.demands = ask.demands;
  if (forbidden) request.demands.tool_choice = ToolChoice::none;
  if (!request.demands.thinking_budget) request.demands.thinking_budget = defaults.budget;
  request.one_call = ask.one_call;
  return request;
}

Prompt chat_prompt(const Query& query, const ChatAsk& ask) {
  return resolve_chat(query.model(), whole_conversation(ask, query.service.thinking));
}

}  // namespace tokspur
