#include "api/chat_messages.h"

#include "api/openai.h"

namespace tokspur {
namespace {

// A client resends its history, so refusing an attachment would end the conversation for good.
std::string text_of_part(const Field& part) {
  if (part.is_text()) return *part.text();
  const std::string type = part["type"].text().value_or("text");
  if (type == "text" || type == "refusal") return *part[type].required().text();
  if (type == "image_url") return "[An image was left out: this model reads only text.]";
  if (type == "input_audio" || type == "video_url" || type == "file") {
    return "[An attachment was left out: this model reads only text.]";
  }
  part["type"].refuse("must be text, refusal, image_url, input_audio, video_url or file");
}

// Parts are joined as templates join them: with nothing between.
std::string text_of_content(const Field& content) {
  if (content.is_text()) return *content.text();
  if (content.given() && !content.is_list()) content.refuse("must be a string or a list of parts");
  std::string text;
  for (const Field& part : content.items()) text += text_of_part(part);
  return text;
}

void require_function_type(const Field& holder) { refuse_unless(holder["type"], {"\"function\""}); }

ToolCall read_past_call(const Field& call) {
  require_function_type(call);
  const Field arguments = call["function"]["arguments"];
  return {.id = call["id"].text().value_or(""),
          .name = *call["function"]["name"].required().text(),
          .arguments = arguments.is_text() ? *arguments.text() : arguments.json()};
}

Message read_message(const Field& field) {
  const std::optional<Role> role = find_role(*field["role"].required().text());
  if (!role) field["role"].refuse("must be system, developer, user, assistant or tool");
  Message message = {.role = *role,
                     .text = text_of_content(field["content"]),
                     .name = field["name"].text().value_or("")};
  if (*role == Role::tool) message.call_id = field["tool_call_id"].text().value_or("");
  if (*role != Role::assistant) return message;

  refuse_unless(field["function_call"], {});
  if (message.text.empty()) message.text = field["refusal"].text().value_or("");
  message.reasoning = field["reasoning_content"].text();
  if (!message.reasoning && field["reasoning"].is_text())
    message.reasoning = field["reasoning"].text();
  for (const Field& call : field["tool_calls"].items())
    message.calls.push_back(read_past_call(call));
  return message;
}

std::vector<Tool> read_tools(const Field& body) {
  refuse_unless(body["functions"], {"[]"});
  refuse_unless(body["function_call"], {"\"none\"", "\"auto\""});
  const Field choice = body["tool_choice"];
  if (choice.json() == "\"none\"") return {};
  if (choice.given() && choice.json() != "\"auto\"") {
    choice.refuse(R"(is supported only as "auto" or "none": a call cannot be forced)");
  }
  std::vector<Tool> tools;
  for (const Field& tool : body["tools"].items()) {
    require_function_type(tool);
    tools.push_back({*tool["function"]["name"].required().text(), tool.json()});
  }
  return tools;
}

PromptEnding read_ending(const Field& body) {
  if (body["continue_final_message"].flag().value_or(false)) return PromptEnding::continue_last;
  const bool new_reply = body["add_generation_prompt"].flag().value_or(true);
  return new_reply ? PromptEnding::new_reply : PromptEnding::closed;
}

}  // namespace

Conversation read_chat_conversation(const Field& body) {
  const Field template_arguments = body["chat_template_kwargs"];
  if (template_arguments.given() && !template_arguments.is_object()) {
    template_arguments.refuse("must be an object");
  }
  Conversation conversation = {.tools = read_tools(body),
                               .thinking = body["enable_thinking"].flag(),
                               .effort = body["reasoning_effort"].text().value_or(""),
                               .template_arguments = template_arguments.json(),
                               .ending = read_ending(body)};
  const Field messages = body["messages"];
  for (const Field& message : messages.required().items()) {
    conversation.messages.push_back(read_message(message));
  }
  if (conversation.messages.empty()) messages.refuse("must hold at least one message");
  return conversation;
}

}  // namespace tokspur
