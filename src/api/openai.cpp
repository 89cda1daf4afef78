#include "api/openai.h"

#include <algorithm>
#include <charconv>
#include <ctime>
#include <random>

#include "base/format.h"
#include "engine/turn_request.h"
#include "text/utf8.h"

namespace tokspur {
namespace {

// Matching runs on the engine's thread, at a cost that grows with both.
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;

void read_number_into(float& setting, const Field& field, double lowest, double highest) {
  setting = static_cast<float>(field.number(lowest, highest).value_or(setting));
}

void read_sampling(const Field& body, Sampling& sampling) {
  if (const auto temperature = body["temperature"].number(0, 100)) {
    set_temperature(sampling, static_cast<float>(*temperature));
  }
  read_number_into(sampling.top_p, body["top_p"], 0, 1);
  read_number_into(sampling.min_p, body["min_p"], 0, 1);
  read_number_into(sampling.presence_penalty, body["presence_penalty"], -2, 2);
  read_number_into(sampling.frequency_penalty, body["frequency_penalty"], -2, 2);
  read_number_into(sampling.repetition_penalty, body["repeat_penalty"], 0.01, 100);
  read_number_into(sampling.repetition_penalty, body["repetition_penalty"], 0.01, 100);
  if (const auto top_k = body["top_k"].integer(-1)) {
    sampling.top_k = static_cast<uint32_t>(std::clamp<int64_t>(*top_k, 0, UINT32_MAX));
  }
  // Clients of llama.cpp send -1 to ask for a random seed.
  if (const auto seed = body["seed"].integer(); seed && *seed != -1) sampling.seed = *seed;
  for (const auto& [id, bias] : body["logit_bias"].members()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), token);
    if (error != std::errc() || end != id.data() + id.size()) bias.refuse("is not a token id");
    sampling.logit_bias.emplace_back(token, bias.number(-100, 100).value_or(0));
  }
}

std::vector<std::string> read_stops(const Field& stop) {
  std::vector<std::string> stops;
  for (const Field& item : stop.is_text() ? std::vector{stop} : stop.items()) {
    stops.push_back(item.text().value_or(""));
    if (stops.back().size() > kMaxStopBytes)
      item.refuse(formatted("is over {} bytes", kMaxStopBytes));
  }
  if (stops.size() > kMaxStops) stop.refuse(formatted("has over {} strings", kMaxStops));
  return stops;
}

JsonText finish_reason(const TurnSummary& summary) {
  if (summary.finish == Finish::length) return "length";
  return summary.whole_calls > 0 ? "tool_calls" : "stop";
}

JsonText usage_of(const TurnSummary& summary) {
  return JsonText::object({
      {"prompt_tokens", summary.prompt_tokens},
      {"completion_tokens", summary.generated_tokens},
      {"total_tokens", summary.prompt_tokens + summary.generated_tokens},
      {"prompt_tokens_details", JsonText::object({{"cached_tokens", summary.reused_tokens}})},
      {"completion_tokens_details",
       JsonText::object({{"reasoning_tokens", summary.reasoning_tokens}})},
  });
}

JsonText timings_of(const TurnSummary& summary) {
  return JsonText::object({
      {"cache_n", summary.reused_tokens},
      {"prompt_n", summary.prompt_tokens - summary.reused_tokens},
      {"prompt_ms", summary.prompt_seconds * 1000},
      {"prompt_per_second", summary.prompt_speed()},
      {"predicted_n", summary.generated_tokens},
      {"predicted_ms", summary.reply_seconds * 1000},
      {"predicted_per_second", summary.reply_speed()},
  });
}

JsonText only_choice(JsonText::Members choice, const JsonText& reason) {
  choice.insert(choice.begin(), {"index", 0});
  choice.emplace_back("finish_reason", reason);
  return JsonText::array({JsonText::object(choice)});
}

std::string data_event(std::string_view data) { return formatted("data: {}\n\n", data); }

}  // namespace

void read_generation_fields(const Field& body, const Field& limit, TurnRequest& request) {
  refuse_unless(body["n"], {"1", "1.0"});
  read_sampling(body, request.sampling);
  request.stop = read_stops(body["stop"]);
  // Clients of llama.cpp send -1 for no limit.
  if (const auto tokens = limit.integer(-1)) request.max_tokens = *tokens < 0 ? SIZE_MAX : *tokens;
}

void refuse_unless(const Field& field, std::initializer_list<std::string_view> harmless) {
  if (!field.given() || std::count(harmless.begin(), harmless.end(), field.json()) > 0) return;
  field.refuse(harmless.size() == 0 ? "is not supported"
                                    : formatted("is supported only as {}", *harmless.begin()));
}

CompletionWriter::CompletionWriter(const Names& names, const ServedModel& model, const Field& body)
    : names_(names),
      created_(std::time(nullptr)),
      model_name_(model.name),
      streamed_(body["stream"].flag().value_or(false)),
      usage_chunk_(body["stream_options"]["include_usage"].flag().value_or(false)) {
  std::random_device entropy;
  id_ = formatted("{}{:08x}{:08x}{:08x}", names.id_prefix, entropy(), entropy(), entropy());
}

JsonText CompletionWriter::envelope(const char* object, JsonText::Members members) const {
  members.insert(members.begin(),
                 {{"id", id_}, {"object", object}, {"created", created_}, {"model", model_name_}});
  return JsonText::object(members);
}

ApiResponse CompletionWriter::whole(JsonText::Members choice, const TurnSummary& summary) const {
  const JsonText choices = only_choice(std::move(choice), finish_reason(summary));
  const JsonText reply = envelope(
      names_.whole,
      {{"choices", choices}, {"usage", usage_of(summary)}, {"timings", timings_of(summary)}});
  return {200, reply.text()};
}

std::string CompletionWriter::chunk(JsonText::Members choice) const {
  return data_event(
      envelope(names_.chunk, {{"choices", only_choice(std::move(choice), {})}}).text());
}

// Usage comes in a chunk without choices if the client has said that it can take one, and
// otherwise beside the finish reason.
std::string CompletionWriter::ending(JsonText::Members choice, const TurnSummary& summary) const {
  std::string events;
  JsonText choices = only_choice(std::move(choice), finish_reason(summary));
  if (usage_chunk_) {
    events = data_event(envelope(names_.chunk, {{"choices", choices}}).text());
    choices = JsonText::array({});
  }
  const JsonText last = envelope(
      names_.chunk,
      {{"choices", choices}, {"usage", usage_of(summary)}, {"timings", timings_of(summary)}});
  return events + data_event(last.text()) + data_event("[DONE]");
}

EventFormat CompletionWriter::events(std::string opening, const JsonText::Members& empty_choice,
                                     std::function<std::string(const TurnUpdate&)> chunks) const {
  return {.opening = std::move(opening),
          .keep_alive = chunk(empty_choice),
          .update =
              [this, empty_choice, chunks = std::move(chunks)](const TurnUpdate& update) {
                return chunks(update) +
                       (update.summary ? ending(empty_choice, *update.summary) : "");
              },
          .failure = [](const ApiResponse& error) { return data_event(error.body); }};
}

std::string token_label(std::string_view bytes) {
  if (is_valid_utf8(bytes)) return std::string(bytes);
  std::string label = "bytes:";
  for (const char byte : bytes) label += formatted("\\x{:02x}", static_cast<uint8_t>(byte));
  return label;
}

}  // namespace tokspur
