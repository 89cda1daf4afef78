#include "api/chat_messages.h"

#include "api/history.h"
#include "api/openai.h"

namespace tokspur {
namespace {

std::string text_of_part(const Field& part) {
  if (part.is_text()) return *part.text();
  const std::string type = part["type"].text().value_or("text");
  if (type == "text" || type == "refusal") return *part[type].required().text();
  if (type == "image_url") return kImageNote;
  if (type == "input_audio" || type == "video_url" || type == "file") return kAttachmentNote;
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

bool is_custom(const Field& holder) {
  return holder["type"].given() && holder["type"].one_of({"function", "custom"}) == "custom";
}

// Of a tool, a call or a choice.
std::string chat_tool_name(const Field& holder) {
  return *holder[is_custom(holder) ? "custom" : "function"]["name"].required().text();
}

ToolCall read_past_call(const Field& field) {
  const Field arguments = field["function"]["arguments"];
  ToolCall call = {.id = field["id"].text().value_or(""),
                   .name = chat_tool_name(field),
                   .arguments = arguments.is_text() ? *arguments.text() : arguments.json()};
  if (is_custom(field)) {
    call.arguments = free_text_arguments(field["custom"]["input"].text().value_or(""));
  }
  return call;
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

Toolbox read_chat_tools(const Field& body) {
  refuse_unless(body["functions"], {"[]"});
  refuse_unless(body["function_call"], {"\"none\"", "\"auto\""});
  Toolbox tools;
  for (const Field& field : body["tools"].items()) {
    const std::string name = chat_tool_name(field);
    if (is_custom(field)) {
      const Field custom = field["custom"];
      tools.add({.name = name, .form = ToolForm::free_text},
                free_text_tool(name, custom["description"].text().value_or(""),
                               custom["format"]["grammar"]));
    } else {
      const bool strict = field["function"]["strict"].flag().value_or(false);
      tools.add({.name = name}, {.name = name, .definition = field.json(), .strict = strict});
    }
  }
  return tools;
}

PromptEnding read_ending(const Field& body) {
  if (body["continue_final_message"].flag().value_or(false)) return PromptEnding::continue_last;
  const bool new_reply = body["add_generation_prompt"].flag().value_or(true);
  return new_reply ? PromptEnding::new_reply : PromptEnding::closed;
}

}  // namespace

ChatAsk read_chat_ask(const Field& body) {
  ChatAsk ask = {.conversation = {.thinking = body["enable_thinking"].flag(),
                                  .template_arguments = body["chat_template_kwargs"].object_json(),
                                  .ending = read_ending(body)},
                 .tools = read_chat_tools(body)};
  const Field choice = body["tool_choice"];
  read_openai_choice(body, choice.is_object() ? choice["allowed_tools"] : choice, chat_tool_name,
                     ask);
  read_effort(body["reasoning_effort"], ask);
  // Not OpenAI's, but aider and others send it.
  if (body["thinking"].is_object()) read_thinking_switch(body["thinking"], ask);
  read_thinking_budget(body["thinking_budget"], ask);
  read_verbosity(body["verbosity"], ask);
  read_output_format(body["response_format"], body["response_format"]["json_schema"], ask);

  const Field messages = body["messages"];
  for (const Field& message : messages.required().items()) {
    ask.conversation.messages.push_back(read_message(message));
  }
  if (ask.conversation.messages.empty()) messages.refuse("must hold at least one message");
  return ask;
}

}  // namespace tokspur
