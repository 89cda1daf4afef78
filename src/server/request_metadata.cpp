#include "server/request_metadata.h"

#include <algorithm>

#include "base/error.h"

namespace tokspur {
namespace {

constexpr size_t kMaxKeyBytes = 256;

std::string_view session_header(const ApiRequest& request) {
  for (const char* name :
       {"x-claude-code-session-id", "thread-id", "session-id", "session_id", "x-session-id"}) {
    if (const std::string_view id = request.header(name); !id.empty()) return id;
  }
  return "";
}

std::optional<TurnKind> claude_code_kind(const ApiRequest& request) {
  const std::string_view named = request.header("x-claude-code-request-class");
  if (named == "compaction") return TurnKind::compaction;
  if (named == "auxiliary") return TurnKind::side;
  if (!request.header("x-claude-code-agent-id").empty()) return TurnKind::sub_agent;
  if (named.empty()) return std::nullopt;
  return named == "main" ? TurnKind::main : TurnKind::side;
}

std::optional<TurnKind> codex_kind(const ApiRequest& request) try {
  const std::string_view header = request.header("x-codex-turn-metadata");
  if (header.empty()) return std::nullopt;
  const Field metadata = Field::parse(header);
  if (metadata["request_kind"].text() == "compaction") return TurnKind::compaction;
  const std::optional<std::string> source = metadata["thread_source"].text();
  if (source == "thread_title") return TurnKind::side;
  return source == "subagent" ? TurnKind::sub_agent : TurnKind::main;
} catch (const RequestError&) {
  return std::nullopt;
}

// An agent that names its session sends its tools with every real turn. Older versions of Codex
// mark a compaction only by leaving them out. From any other client, that is meant as it stands.
TurnKind kind_by_shape(const ApiRequest& request, const Conversation& conversation) {
  if (!conversation.tools.empty()) return TurnKind::main;
  const bool has_calls = std::any_of(conversation.messages.begin(), conversation.messages.end(),
                                     [](const Message& message) { return !message.calls.empty(); });
  if (has_calls && request.header("originator").starts_with("codex") &&
      conversation.messages.back().role == Role::user) {
    return TurnKind::compaction;
  }
  const bool has_replies =
      std::any_of(conversation.messages.begin(), conversation.messages.end(),
                  [](const Message& message) { return message.role == Role::assistant; });
  return has_replies ? TurnKind::main : TurnKind::side;
}

}  // namespace

Requester read_requester(const ApiRequest& request, const Field& body,
                         const Conversation& conversation) {
  const std::string_view session = session_header(request);
  const Field cache_key = body["prompt_cache_key"];
  std::string key =
      session.empty() && cache_key.is_text() ? *cache_key.text() : std::string(session);
  if (const std::string_view agent = request.header("x-claude-code-agent-id"); !agent.empty()) {
    key.append("/").append(agent);
  }
  std::optional<TurnKind> kind = claude_code_kind(request);
  if (!kind) kind = codex_kind(request);
  if (!kind && !session.empty()) kind = kind_by_shape(request, conversation);
  return {key.substr(0, kMaxKeyBytes), kind.value_or(TurnKind::main)};
}

}  // namespace tokspur
