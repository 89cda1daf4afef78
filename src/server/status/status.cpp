// GET /status: what the server is doing.
#include <array>
#include <cmath>

#include "engine/chat_defaults.h"
#include "runtime/status.h"
#include "server/routes.h"
#include "server/status/runtime_sections.h"

namespace tokspur {
namespace {

Json waiting_status(const QueueState::Entry& request) {
  const std::chrono::duration<double> age = std::chrono::steady_clock::now() - request.arrival;
  return {{"kind", kind_name(request.kind)},
          {"prompt_tokens", request.prompt_tokens},
          {"age_seconds", age.count()}};
}

Json running_status(const QueueState::Entry& request) {
  Json members = waiting_status(request);
  members["reused_tokens"] = request.progress.reused_tokens;
  members["read_tokens"] = request.progress.read_tokens;
  members["generated_tokens"] = request.progress.generated_tokens;
  return members;
}

Json queue_status(const QueueState& queue) {
  Json running = Json::array();
  Json waiting = Json::array();
  for (const QueueState::Entry& request : queue.running) running.push_back(running_status(request));
  for (const QueueState::Entry& request : queue.waiting) waiting.push_back(waiting_status(request));
  return {{"running", running.empty() ? Json() : running.front()},
          {"all_running", running},
          {"waiting", waiting},
          {"parallel", queue.parallel},
          {"capacity", Engine::kMaxQueued}};
}

Json past_request_status(const PastRequest& turn) {
  constexpr std::array<const char*, 4> kFinishes = {"end_of_turn", "stop_string", "length",
                                                    "cancelled"};
  const RequestSummary& summary = turn.summary;
  return {{"number", turn.number},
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
          {"miss", summary.miss ? Json(summary.miss->description()) : Json()}};
}

Json turns_status(const ActivityReport& report) {
  std::vector<Json> recent;
  recent.reserve(report.recent.size());
  for (const PastRequest& turn : report.recent) recent.push_back(past_request_status(turn));
  return {{"count", report.turns},
          {"cancelled", report.cancelled},
          {"failed", report.failed},
          {"reused_tokens", report.reused_tokens},
          {"read_tokens", report.read_tokens},
          {"generated_tokens", report.generated_tokens},
          {"queued_seconds", report.queued_seconds},
          {"prompt_seconds", report.prompt_seconds},
          {"reply_seconds", report.reply_seconds},
          {"recent", recent}};
}

Json sampling_status(const Sampling& sampling) {
  // Rounded, since a float's nearest double has digits that nobody chose.
  const auto rounded = [](float value) { return std::round(value * 1e6) / 1e6; };
  return {{"temperature", rounded(sampling.temperature)},
          {"top_k", sampling.top_k},
          {"top_p", rounded(sampling.top_p)},
          {"min_p", rounded(sampling.min_p)},
          {"presence_penalty", rounded(sampling.presence_penalty)},
          {"repetition_penalty", rounded(sampling.repetition_penalty)}};
}

Json chat_status(const ServedModel& model) {
  if (!model.chat) return {};
  constexpr std::array<const char*, 3> kOrigins = {"model", "flag", "family"};
  const ChatTraits& traits = model.chat->traits();
  const Json thinking = traits.has_thinking
                            ? sampling_status(default_sampling(model, ReplyStart::in_reasoning))
                            : Json();
  const Json plain = sampling_status(default_sampling(model, ReplyStart::text));
  return {{"template", kOrigins[static_cast<size_t>(model.template_origin)]},
          {"tool_format", traits.format->name},
          {"tool_format_is_fallback", !traits.explains_calls},
          {"sampling", {{"thinking", thinking}, {"not_thinking", plain}}},
          {"description", describe_chat(model)}};
}

std::string status_json(const Query& query) {
  const ServedModel& model = query.model();
  Json members = {{"model", {{"id", model.name}, {"context_length", model.context}}},
                  {"chat", chat_status(model)},
                  {"queue", queue_status(query.service.engine.queue_state())},
                  {"turns", turns_status(query.service.engine.activity())}};
  if (const auto& runtime = query.service.runtime_status)
    members.update(runtime_sections(runtime()));
  return json_text(members);
}

}  // namespace

void answer_status(const Query& query, Responder& responder) {
  responder.respond({200, status_json(query)});
}

}  // namespace tokspur
