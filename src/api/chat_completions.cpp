// POST /v1/chat/completions
#include "api/chat_messages.h"
#include "api/openai.h"
#include "api/routes.h"
#include "engine/turn_request.h"

namespace tokspur {
namespace {

TurnRequest read_chat_request(const ServedModel& model, const Field& body) {
  refuse_unless(body["response_format"]["type"], {"\"text\""});
  refuse_unless(body["modalities"], {"[\"text\"]", "[]"});
  refuse_unless(body["verbosity"], {"\"medium\""});
  for (const char* name : {"audio", "moderation", "web_search_options"})
    refuse_unless(body[name], {});

  TurnRequest request = chat_request(model, read_chat_conversation(body));
  const Field limit = body["max_completion_tokens"];
  read_generation_fields(body, limit.given() ? limit : body["max_tokens"], request);
  request.one_call = !body["parallel_tool_calls"].flag().value_or(true);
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

JsonText chat_logprobs(const Tokenizer& tokenizer, const std::vector<SampledToken>& tokens) {
  std::vector<JsonText> content;
  for (const SampledToken& sampled : tokens) {
    std::vector<JsonText> likeliest;
    likeliest.reserve(sampled.likeliest.size());
    for (const TokenLogprob& likely : sampled.likeliest) {
      likeliest.push_back(JsonText::object(logprob_entry(tokenizer, likely.token, likely.logprob)));
    }
    JsonText::Members entry = logprob_entry(tokenizer, sampled.token, sampled.logprob);
    entry.emplace_back("top_logprobs", JsonText::array(likeliest));
    content.push_back(JsonText::object(entry));
  }
  return JsonText::object({{"content", JsonText::array(content)}, {"refusal", {}}});
}

JsonText::Members call_members(const ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", JsonText::object({{"name", call.name}, {"arguments", call.arguments}})}};
}

JsonText whole_message(const ReplyEvents& events) {
  Reply reply;
  for (const ReplyEvent& event : events) reply.add(event);
  const Message& message = reply.message();
  const bool calls_only = message.text.empty() && !message.calls.empty();
  JsonText::Members members = {{"role", "assistant"},
                               {"content", calls_only ? JsonText() : message.text}};
  if (message.reasoning) members.emplace_back("reasoning_content", *message.reasoning);
  std::vector<JsonText> calls;
  calls.reserve(message.calls.size());
  for (const ToolCall& call : message.calls) calls.push_back(JsonText::object(call_members(call)));
  if (!calls.empty()) members.emplace_back("tool_calls", JsonText::array(calls));
  return JsonText::object(members);
}

// Empty for an event that the protocol does not show.
JsonText::Members delta_of(const ReplyEvent& event) {
  const auto call_delta = [&](JsonText::Members call) -> JsonText::Members {
    call.insert(call.begin(), {"index", event.call});
    return {{"tool_calls", JsonText::array({JsonText::object(call)})}};
  };
  switch (event.kind) {
    case ReplyEvent::Kind::reasoning:
      return {{"reasoning_content", event.text}};
    case ReplyEvent::Kind::text:
      return {{"content", event.text}};
    case ReplyEvent::Kind::call_start:
      return call_delta(call_members({.id = event.id, .name = event.text}));
    case ReplyEvent::Kind::call_arguments:
      return call_delta({{"function", JsonText::object({{"arguments", event.text}})}});
    default:
      return {};
  }
}

JsonText::Members delta_choice(const JsonText::Members& delta, const JsonText& logprobs = {}) {
  return {{"delta", JsonText::object(delta)}, {"logprobs", logprobs}};
}

// The update's log-probabilities go with its first delta, or with an empty one.
std::string chat_chunks(const CompletionWriter& writer, const Tokenizer& tokenizer,
                        const TurnUpdate& update) {
  JsonText logprobs = update.tokens.empty() ? JsonText() : chat_logprobs(tokenizer, update.tokens);
  std::string chunks;
  for (const ReplyEvent& event : update.events) {
    const JsonText::Members delta = delta_of(event);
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
  TurnRequest request = read_chat_request(query.model(), query.body);
  const bool with_logprobs = request.sampling.top_logprobs.has_value();
  TurnHandle turn = query.service.engine.submit(std::move(request));
  if (writer.streamed()) {
    const std::string opening =
        writer.chunk(delta_choice({{"role", "assistant"}, {"content", ""}}));
    const auto chunks = [&](const TurnUpdate& update) {
      return chat_chunks(writer, tokenizer, update);
    };
    return stream_turn(std::move(turn), writer.events(opening, delta_choice({}), chunks),
                       responder);
  }
  const TurnUpdate whole = await_turn(std::move(turn), responder);
  const JsonText logprobs = with_logprobs ? chat_logprobs(tokenizer, whole.tokens) : JsonText();
  responder.respond(writer.whole({{"message", whole_message(whole.events)}, {"logprobs", logprobs}},
                                 *whole.summary));
}

}  // namespace tokspur
