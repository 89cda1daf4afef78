#include "engine/turn_request.h"

#include <random>

#include "base/error.h"
#include "base/format.h"
#include "decode/recommended.h"

namespace tokspur {
namespace {

Sampling default_sampling(const ServedModel& model, ReplyMode mode) {
  Sampling sampling = recommended_sampling(model.hints, model.family, mode);
  std::random_device entropy;
  sampling.seed = std::uniform_int_distribution<uint64_t>()(entropy);
  return sampling;
}

std::vector<size_t> likely_boundaries(const Conversation& conversation, const Prompt& prompt) {
  std::vector<size_t> boundaries = {prompt.preamble_end, prompt.reply_start};
  // Templates that drop old reasoning rewrite all that follows the last user message, once there
  // is another.
  size_t next = conversation.messages.size();
  while (next > 0 && conversation.messages[next - 1].role != Role::user) --next;
  if (next < prompt.message_starts.size()) boundaries.push_back(prompt.message_starts[next]);
  return boundaries;
}

}  // namespace

Prompt render_chat(const ServedModel& model, const Conversation& conversation) {
  if (!model.chat) {
    throw RequestError("messages", formatted("{} cannot chat ({}). It can still continue a "
                                             "prompt, through /v1/completions",
                                             model.name, model.why_no_chat));
  }
  return model.chat->render(conversation);
}

TurnRequest chat_request(const ServedModel& model, const Conversation& conversation) {
  Prompt prompt = render_chat(model, conversation);
  const ReplyMode mode = {.thinking = prompt.reply.start != ReplyStart::text,
                          .has_efforts = !model.chat->traits().efforts.empty()};
  return {.prompt = std::move(prompt.tokens),
          .boundaries = likely_boundaries(conversation, prompt),
          .sampling = default_sampling(model, mode),
          .syntax = prompt.reply,
          .tools = conversation.tools};
}

TurnRequest completion_request(const ServedModel& model, std::vector<Token> prompt) {
  return {.prompt = std::move(prompt), .sampling = default_sampling(model, {})};
}

void set_temperature(Sampling& recommended, float temperature) {
  recommended.temperature = temperature;
  if (temperature > 0) return;
  recommended.repetition_penalty = 1;
  recommended.presence_penalty = 0;
}

}  // namespace tokspur
