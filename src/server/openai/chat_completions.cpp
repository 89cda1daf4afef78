// POST /v1/chat/completions
#include "server/openai/chat_messages.h"
#include "server/openai/openai.h"
#include "server/routes.h"

namespace tokspur {
namespace {

Request completion_request_of(const Query& query, const ChatRequest& ask) {
  const Field& body = query.body;
  refuse_unless(body["modalities"], {"[\"text\"]", "[]"});
  for (const char* name : {"audio", "moderation", "web_search_options"})
    refuse_unless(body[name], {});

  Request request = engine_request(query, ask);
  const Field limit = body["max_completion_tokens"];
  read_generation_fields(body, limit.given() ? limit : body["max_tokens"], body["stop"], request);
  const int64_t likeliest = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].flag().value_or(likeliest > 0)) request.sampling.top_logprobs = likeliest;
  return request;
}

JsonText::Members logprob_entry(const Tokenizer& tokenizer, Token token, float logprob) {
  std::vector<JsonText> bytes;
  for (const char byte : tokenizer.bytes(token)) bytes.emplace_back(static_cast<uint8_t>(byte));
  return {{"token", token_label(tokenizer.bytes(token))},
          {"logprob", logprob},
          {"bytes", JsonText::array(bytes)}};
}

// Both arguments must outlive the array.
LazyArray logprob_entries(const Tokenizer& tokenizer, const std::vector<SampledToken>& tokens) {
  const auto entry_at = [&](size_t index) {
    const SampledToken& sampled = tokens[index];
    std::vector<JsonText> likeliest;
    likeliest.reserve(sampled.likeliest.size());
    for (const TokenLogprob& likely : sampled.likeliest) {
      likeliest.push_back(JsonText::object(logprob_entry(tokenizer, likely.token, likely.logprob)));
    }
    JsonText::Members entry = logprob_entry(tokenizer, sampled.token, sampled.logprob);
    entry.emplace_back("top_logprobs", JsonText::array(likeliest));
    return JsonText::object(entry);
  };
  return {tokens.size(), entry_at};
}

JsonText chat_logprobs(const JsonText& entries) {
  return JsonText::object({{"content", entries}, {"refusal", {}}});
}

bool takes_free_text(const Toolbox& tools, const std::string& name) {
  return tools.original(name).form == ToolForm::free_text;
}

// For a free-text call, `arguments` is its input.
JsonText::Members call_members(const ToolCall& call, bool free_text) {
  const char* type = free_text ? "custom" : "function";
  const char* key = free_text ? "input" : "arguments";
  return {{"id", call.id},
          {"type", type},
          {type, JsonText::object({{"name", call.name}, {key, call.arguments}})}};
}

JsonText::Members whole_call(ToolCall call, const Toolbox& tools) {
  if (!takes_free_text(tools, call.name)) return call_members(call, false);
  FreeTextReader reader;
  reader.push(call.arguments);
  reader.finish();
  call.arguments = reader.input();
  return call_members(call, true);
}

JsonText whole_message(const ReplyEvents& events, const ChatRequest& ask) {
  Reply reply;
  for (const ReplyEvent& event : events) reply.add(event);
  const Message& message = reply.message();
  const bool calls_only = message.text.empty() && !message.calls.empty();
  JsonText::Members members = {{"role", "assistant"},
                               {"content", calls_only ? JsonText() : message.text}};
  if (message.reasoning && !ask.thinking.hidden) {
    members.emplace_back("reasoning_content", *message.reasoning);
  }
  std::vector<JsonText> calls;
  calls.reserve(message.calls.size());
  for (const ToolCall& call : message.calls)
    calls.push_back(JsonText::object(whole_call(call, ask.tools)));
  if (!calls.empty()) members.emplace_back("tool_calls", JsonText::array(calls));
  return JsonText::object(members);
}

// Turns a reply's events into deltas. A free-text call is held until it is whole, since half of its
// input would look like all of it.
class DeltaWriter {
 public:
  explicit DeltaWriter(const ChatRequest& ask)
      : tools_(ask.tools), hide_reasoning_(ask.thinking.hidden) {}

  // Empty for an event that the protocol does not show.
  JsonText::Members next(const ReplyEvent& event) {
    switch (event.kind) {
      case ReplyEvent::Kind::reasoning:
        if (hide_reasoning_) return {};
        return {{"reasoning_content", event.text}};
      case ReplyEvent::Kind::text:
        return {{"content", event.text}};
      case ReplyEvent::Kind::call_start:
        call_ = {.id = event.id, .name = event.text};
        held_ = takes_free_text(tools_, event.text);
        return held_ ? JsonText::Members() : delta(calls_++, call_members(call_, false));
      case ReplyEvent::Kind::call_arguments:
        call_.arguments += event.text;
        if (held_) return {};
        return delta(calls_ - 1, {{"function", JsonText::object({{"arguments", event.text}})}});
      case ReplyEvent::Kind::call_end:
        return held_ ? delta(calls_++, whole_call(call_, tools_)) : JsonText::Members();
      default:
        return {};
    }
  }

 private:
  static JsonText::Members delta(size_t index, JsonText::Members call) {
    call.insert(call.begin(), {"index", index});
    return {{"tool_calls", JsonText::array({JsonText::object(call)})}};
  }

  const Toolbox& tools_;
  bool hide_reasoning_;
  ToolCall call_;
  bool held_ = false;
  size_t calls_ = 0;  // that have been sent
};

JsonText::Members delta_choice(const JsonText::Members& delta, const JsonText& logprobs = {}) {
  return {{"delta", JsonText::object(delta)}, {"logprobs", logprobs}};
}

// The update's log-probabilities go with its first delta, or with an empty one.
std::string chat_chunks(const CompletionWriter& writer, const Tokenizer& tokenizer,
                        const RequestUpdate& update, DeltaWriter& deltas) {
  JsonText logprobs = update.tokens.empty()
                          ? JsonText()
                          : chat_logprobs(logprob_entries(tokenizer, update.tokens).whole());
  std::string chunks;
  for (const ReplyEvent& event : update.events) {
    const JsonText::Members delta = deltas.next(event);
    if (!delta.empty()) chunks += writer.chunk(delta_choice(delta, std::exchange(logprobs, {})));
  }
  return chunks.empty() && !update.tokens.empty() ? writer.chunk(delta_choice({}, logprobs))
                                                  : chunks;
}

}  // namespace

void answer_chat_completion(const Query& query, Responder& responder) {
  const Tokenizer& tokenizer = query.model().tokenizer;
  const CompletionWriter writer({"chatcmpl-", "chat.completion", "chat.completion.chunk"},
                                query.model(), query.body);
  const ChatRequest ask = read_chat_request(query.body);
  Request request = completion_request_of(query, ask);
  const bool with_logprobs = request.sampling.top_logprobs.has_value();
  RequestHandle turn = query.service.engine.submit(std::move(request));
  if (writer.streamed()) {
    const std::string opening =
        writer.chunk(delta_choice({{"role", "assistant"}, {"content", ""}}));
    DeltaWriter deltas(ask);
    const auto chunks = [&](const RequestUpdate& update) {
      return chat_chunks(writer, tokenizer, update, deltas);
    };
    return stream_request(std::move(turn), writer.events(opening, delta_choice({}), chunks),
                          responder);
  }
  const RequestUpdate whole = await_request(std::move(turn), query.request, responder);
  std::vector<LazyArray> arrays;
  if (with_logprobs) arrays.push_back(logprob_entries(tokenizer, whole.tokens));
  const JsonText logprobs = with_logprobs ? chat_logprobs(LazyArray::placeholder()) : JsonText();
  const JsonText frame = writer.whole(
      {{"message", whole_message(whole.events, ask)}, {"logprobs", logprobs}}, *whole.summary);
  respond_with_arrays(frame, arrays, responder);
}

}  // namespace tokspur
