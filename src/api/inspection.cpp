// The routes that describe the model and its prompts.
#include <ctime>

#include "api/chat_messages.h"
#include "api/routes.h"
#include "engine/turn_request.h"
#include "text/utf8.h"

namespace tokspur {
namespace {

void respond_with(Responder& responder, const JsonText::Members& members) {
  responder.respond({200, JsonText::object(members).text()});
}

JsonText::Members model_members(const ServedModel& model) {
  static const int64_t kFirstAsked = std::time(nullptr);
  // Clients look for the context under either name.
  return {{"id", model.name},
          {"object", "model"},
          {"created", kFirstAsked},
          {"owned_by", "tokspur"},
          {"context_length", model.context},
          {"max_model_len", model.context}};
}

// Text, or a list of bytes if the token is not whole characters.
JsonText piece_of(std::string_view bytes) {
  if (is_valid_utf8(bytes)) return bytes;
  std::vector<JsonText> numbers;
  for (const char byte : bytes) numbers.emplace_back(static_cast<uint8_t>(byte));
  return JsonText::array(numbers);
}

}  // namespace

void answer_tokenize(Engine& engine, const Field& body, Responder& responder) {
  const Tokenizer& tokenizer = engine.model().tokenizer;
  const std::string text = *body["content"].required().text();
  std::vector<ByteRange> plain;
  if (!body["parse_special"].flag().value_or(true)) plain.push_back({0, text.size()});
  const EncodeOptions options = {.add_bos = body["add_special"].flag().value_or(false),
                                 .plain = plain};
  const bool with_pieces = body["with_pieces"].flag().value_or(false);
  std::vector<JsonText> tokens;
  for (const Token token : tokenizer.encode(text, options).tokens) {
    tokens.push_back(
        with_pieces ? JsonText::object({{"id", token}, {"piece", piece_of(tokenizer.bytes(token))}})
                    : token);
  }
  respond_with(responder, {{"tokens", JsonText::array(tokens)}});
}

void answer_apply_template(Engine& engine, const Field& body, Responder& responder) {
  respond_with(responder,
               {{"prompt", render_chat(engine.model(), read_chat_conversation(body)).text}});
}

void answer_models(Engine& engine, const Field& /*body*/, Responder& responder) {
  const JsonText model = JsonText::object(model_members(engine.model()));
  respond_with(responder, {{"object", "list"}, {"data", JsonText::array({model})}});
}

void answer_model(Engine& engine, const Field& /*body*/, Responder& responder) {
  respond_with(responder, model_members(engine.model()));
}

void answer_health(Engine& /*engine*/, const Field& /*body*/, Responder& responder) {
  respond_with(responder, {{"status", "ok"}});
}

}  // namespace tokspur
