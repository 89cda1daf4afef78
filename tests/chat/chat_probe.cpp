// Lets the Python tests drive src/chat. Reads one JSON request a line, and answers each with one:
//   chat_probe jinja             {template, variables}     -> {text, quoted} or {error}
//   chat_probe format TOKENIZER  {template}                -> {traits} or {error}
//                                {messages, tools, ...}    -> {text, tokens, ...} or {error}
//                                the same with {reply: [token, ...]} also parses that reply,
//                                and with {time: true} gives {total_ms, tokenizing_ms, count}
#include <chrono>
#include <iostream>
#include <optional>
#include <string>

#include "base/error.h"
#include "chat/chat_format.h"
#include "chat/reply_parser.h"
#include "jinja/json.h"
#include "jinja/template.h"

namespace tokspur {
namespace {

using jinja::Mapping;
using jinja::Value;

std::string json_of(const Value& value) {
  jinja::Text json;
  jinja::append_json(json, value);
  return std::string(json.view());
}

Value field(const Value& object, std::string_view key) {
  const Value* found = object.mapping().find(key);
  return found != nullptr && !found->is(jinja::Kind::none) ? *found : Value();
}

bool has(const Value& object, std::string_view key) {
  return !field(object, key).is(jinja::Kind::undefined);
}

std::string text_field(const Value& object, std::string_view key) {
  return has(object, key) ? std::string(field(object, key).view()) : "";
}

Value object_of(std::initializer_list<std::pair<std::string_view, Value>> members) {
  Mapping entries;
  for (const auto& [key, value] : members) entries.set(key, value);
  return Value::mapping(std::move(entries));
}

template <class Number>
Value list_of(const std::vector<Number>& numbers) {
  jinja::Values items;
  for (const Number number : numbers) items.push_back(Value::integer(static_cast<int64_t>(number)));
  return Value::sequence(std::move(items));
}

Message read_message(const Value& json) {
  Message message{.role = find_role(text_field(json, "role")).value(),
                  .text = text_field(json, "content"),
                  .call_id = text_field(json, "tool_call_id"),
                  .name = text_field(json, "name")};
  if (has(json, "reasoning_content")) message.reasoning = text_field(json, "reasoning_content");
  for (const Value& call : items_of(field(json, "tool_calls"))) {
    const Value arguments = field(field(call, "function"), "arguments");
    message.calls.push_back(
        {text_field(call, "id"), text_field(field(call, "function"), "name"),
         arguments.is(jinja::Kind::string) ? std::string(arguments.view()) : json_of(arguments)});
  }
  return message;
}

Conversation read_conversation(const Value& json) {
  Conversation conversation{.effort = text_field(json, "effort")};
  for (const Value& message : items_of(field(json, "messages"))) {
    conversation.messages.push_back(read_message(message));
  }
  for (const Value& tool : items_of(field(json, "tools"))) {
    conversation.tools.push_back({text_field(field(tool, "function"), "name"), json_of(tool)});
  }
  if (has(json, "thinking")) conversation.thinking = field(json, "thinking").truthy();
  if (has(json, "kwargs")) conversation.template_arguments = json_of(field(json, "kwargs"));
  if (text_field(json, "ending") == "closed") conversation.ending = PromptEnding::closed;
  if (text_field(json, "ending") == "continue") conversation.ending = PromptEnding::continue_last;
  return conversation;
}

Value message_json(const Message& message) {
  jinja::Values calls;
  for (const ToolCall& call : message.calls) {
    const Value function = object_of(
        {{"name", Value::string(call.name)}, {"arguments", Value::string(call.arguments)}});
    calls.push_back(object_of({{"id", Value::string(call.id)}, {"function", function}}));
  }
  return object_of(
      {{"role", Value::string("assistant")},
       {"content", Value::string(message.text)},
       {"reasoning_content", message.reasoning ? Value::string(*message.reasoning) : Value::none()},
       {"tool_calls", Value::sequence(std::move(calls))}});
}

Value answer_jinja(const std::string& line) {
  const Value request = jinja::parse_json(line, 0);
  const jinja::Text text = jinja::Template(text_field(request, "template"))
                               .render(field(request, "variables").mapping());
  jinja::Values quoted;
  for (const jinja::Span& span : text.spans()) {
    quoted.push_back(Value::string(text.slice(span.begin, span.end)));
  }
  return object_of({{"text", Value::string(text)}, {"quoted", Value::sequence(std::move(quoted))}});
}

class FormatProbe {
 public:
  explicit FormatProbe(const char* folder) : tokenizer_(Tokenizer::from_folder(folder)) {}

  Value answer(const std::string& line) {
    const Value request = jinja::parse_json(line);
    if (has(request, "template")) return load(text_field(request, "template"));
    const Conversation conversation = read_conversation(request);
    if (has(request, "time")) return timed(conversation);
    const Prompt prompt = format_.value().render(conversation);
    ReplyParser parser(prompt.reply, conversation.tools);
    Reply reply;
    for (const Value& id : items_of(field(request, "reply"))) {
      const auto token = static_cast<Token>(id.whole());
      for (const ReplyEvent& event : parser.push(token, tokenizer_.bytes(token))) reply.add(event);
    }
    for (const ReplyEvent& event : parser.finish(ReplyEnd::end_of_turn)) reply.add(event);
    return object_of({{"text", Value::string(prompt.text)},
                      {"tokens", list_of(prompt.tokens)},
                      {"message_starts", list_of(prompt.message_starts)},
                      {"preamble_end", Value::integer(static_cast<int64_t>(prompt.preamble_end))},
                      {"reply_start", Value::integer(static_cast<int64_t>(prompt.reply_start))},
                      {"start", Value::integer(static_cast<int64_t>(prompt.reply.start))},
                      {"message", message_json(reply.message())}});
  }

 private:
  Value load(const std::string& source) {
    const ChatTraits& traits = format_.emplace(source, "template.jinja", tokenizer_).traits();
    jinja::Values efforts;
    for (const std::string& effort : traits.efforts) efforts.push_back(Value::string(effort));
    return object_of({{"format", Value::string(traits.format->name)},
                      {"has_tools", Value::boolean(traits.has_tools)},
                      {"has_thinking", Value::boolean(traits.has_thinking)},
                      {"thinks_by_default", Value::boolean(traits.thinks_by_default)},
                      {"efforts", Value::sequence(std::move(efforts))},
                      {"reasoning_end", list_of(format_->reasoning_end())}});
  }

  Value timed(const Conversation& conversation) const {
    using Clock = std::chrono::steady_clock;
    using Milliseconds = std::chrono::duration<double, std::milli>;
    format_.value().render(conversation);  // so that both timings find the tables in the cache
    const auto start = Clock::now();
    const Prompt prompt = format_.value().render(conversation);
    const auto rendered = Clock::now();
    const size_t count = tokenizer_.encode(prompt.text).size();
    const auto encoded = Clock::now();
    return object_of({{"total_ms", Value::floating(Milliseconds(rendered - start).count())},
                      {"tokenizing_ms", Value::floating(Milliseconds(encoded - rendered).count())},
                      {"count", Value::integer(static_cast<int64_t>(count))}});
  }

  Tokenizer tokenizer_;
  std::optional<ChatFormat> format_;
};

}  // namespace
}  // namespace tokspur

int main(int count, char** arguments) {
  using namespace tokspur;
  std::ios::sync_with_stdio(false);
  std::optional<FormatProbe> format;
  if (count == 3) format.emplace(arguments[2]);
  for (std::string line; std::getline(std::cin, line);) {
    Value answer;
    try {
      answer = format ? format->answer(line) : answer_jinja(line);
    } catch (const RequestError& error) {
      answer = object_of(
          {{"error", Value::string(error.what())}, {"field", Value::string(error.field())}});
    } catch (const Error& error) {
      answer = object_of({{"error", Value::string(error.what())}});
    }
    std::cout << json_of(answer) << '\n' << std::flush;
  }
}
