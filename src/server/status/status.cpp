// What the server is doing: /status, and the same figures as /metrics.
#include <array>
#include <cmath>

#include "engine/chat_defaults.h"
#include "server/routes.h"
#include "server/status/metrics.h"

namespace tokspur {
namespace {

JsonText::Members queued_members(const QueueState::Turn& turn) {
  const std::chrono::duration<double> age = std::chrono::steady_clock::now() - turn.arrival;
  return {{"kind", kind_name(turn.kind)},
          {"prompt_tokens", turn.prompt_tokens},
          {"age_seconds", age.count()}};
}

JsonText running_status(const QueueState& queue) {
  if (!queue.running) return {};
  JsonText::Members members = queued_members(*queue.running);
  members.emplace_back("reused_tokens", queue.progress.reused_tokens);
  members.emplace_back("read_tokens", queue.progress.read_tokens);
  members.emplace_back("generated_tokens", queue.progress.generated_tokens);
  return JsonText::object(members);
}

JsonText queue_status(const QueueState& queue) {
  std::vector<JsonText> waiting;
  waiting.reserve(queue.waiting.size());
  for (const QueueState::Turn& turn : queue.waiting) {
    waiting.push_back(JsonText::object(queued_members(turn)));
  }
  return JsonText::object({{"running", running_status(queue)},
                           {"waiting", JsonText::array(waiting)},
                           {"capacity", Engine::kMaxQueued}});
}

JsonText past_request_status(const PastRequest& turn) {
  constexpr std::array<const char*, 4> kFinishes = {"end_of_turn", "stop_string", "length",
                                                    "cancelled"};
  const RequestSummary& summary = turn.summary;
  return JsonText::object(
      {{"number", turn.number},
       {"ended", turn.ended},
       {"kind", kind_name(turn.kind)},
       {"finish", turn.failed ? "failed" : kFinishes[static_cast<size_t>(summary.finish)]},
       {"prompt_tokens", summary.prompt_tokens},
       {"reused_tokens", summary.reused_tokens},
       {"read_tokens", summary.read_tokens},
       {"generated_tokens", summary.generated_tokens},
       {"proposed_tokens", summary.acceptance.proposed()},
       {"accepted_tokens", summary.acceptance.accepted()},
       {"queued_seconds", summary.queued_seconds},
       {"prompt_seconds", summary.prompt_seconds},
       {"reply_seconds", summary.reply_seconds},
       {"miss", summary.miss ? JsonText(summary.miss->description()) : JsonText()}});
}

JsonText turns_status(const ActivityReport& report) {
  std::vector<JsonText> recent;
  recent.reserve(report.recent.size());
  for (const PastRequest& turn : report.recent) recent.push_back(past_request_status(turn));
  return JsonText::object({{"count", report.turns},
                           {"cancelled", report.cancelled},
                           {"failed", report.failed},
                           {"reused_tokens", report.reused_tokens},
                           {"read_tokens", report.read_tokens},
                           {"generated_tokens", report.generated_tokens},
                           {"queued_seconds", report.queued_seconds},
                           {"prompt_seconds", report.prompt_seconds},
                           {"reply_seconds", report.reply_seconds},
                           {"recent", JsonText::array(recent)}});
}

JsonText sampling_status(const Sampling& sampling) {
  // Rounded, since a float's nearest double has digits that nobody chose.
  const auto rounded = [](float value) { return std::round(value * 1e6) / 1e6; };
  return JsonText::object({{"temperature", rounded(sampling.temperature)},
                           {"top_k", sampling.top_k},
                           {"top_p", rounded(sampling.top_p)},
                           {"min_p", rounded(sampling.min_p)},
                           {"presence_penalty", rounded(sampling.presence_penalty)},
                           {"repetition_penalty", rounded(sampling.repetition_penalty)}});
}

JsonText chat_status(const ServedModel& model) {
  if (!model.chat) return {};
  constexpr std::array<const char*, 3> kOrigins = {"model", "flag", "family"};
  const ChatTraits& traits = model.chat->traits();
  const JsonText thinking = traits.has_thinking
                                ? sampling_status(default_sampling(model, ReplyStart::in_reasoning))
                                : JsonText();
  const JsonText plain = sampling_status(default_sampling(model, ReplyStart::text));
  std::vector<JsonText> notes;
  for (const std::string& note : describe_chat(model)) notes.emplace_back(note);
  return JsonText::object(
      {{"template", kOrigins[static_cast<size_t>(model.template_origin)]},
       {"tool_format", traits.format->name},
       {"tool_format_is_fallback", !traits.explains_calls},
       {"sampling", JsonText::object({{"thinking", thinking}, {"not_thinking", plain}})},
       {"description", JsonText::array(notes)}});
}

std::string status_json(const Query& query) {
  const ServedModel& model = query.model();
  JsonText::Members members = {
      {"model", JsonText::object({{"id", model.name}, {"context_length", model.context}})},
      {"chat", chat_status(model)},
      {"queue", queue_status(query.service.engine.queue_state())},
      {"turns", turns_status(query.service.engine.activity())}};
  for (const StatusSection& section : query.service.status) {
    members.emplace_back(section.name, section.read());
  }
  return JsonText::object(members).text();
}

}  // namespace

void answer_status(const Query& query, Responder& responder) {
  responder.respond({200, status_json(query)});
}

void answer_metrics(const Query& query, Responder& responder) {
  responder.respond({.body = prometheus_text(Field::parse(status_json(query))),
                     .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

}  // namespace tokspur
