#include "engine/request.h"

#include <array>

#include "base/format.h"

namespace tokspur {

std::string_view kind_name(RequestKind kind) {
  constexpr std::array<std::string_view, 4> kNames = {"main", "compaction", "sub_agent", "side"};
  return kNames[static_cast<size_t>(kind)];
}

double RequestSummary::prompt_speed() const {
  return prompt_seconds > 0 ? static_cast<double>(prompt_tokens - reused_tokens) / prompt_seconds
                            : 0;
}

double RequestSummary::reply_speed() const {
  return reply_seconds > 0 ? static_cast<double>(generated_tokens - 1) / reply_seconds : 0;
}

std::string RequestSummary::description() const {
  constexpr std::array<const char*, 4> kFinishes = {"end of turn", "stop string", "length limit",
                                                    "cancelled"};
  std::string line = formatted("prompt {} tokens ({} reused)", prompt_tokens, reused_tokens);
  if (queued_seconds >= 0.1) line += formatted(", queued {:.1f} s", queued_seconds);
  if (generated_tokens > 0) {
    line +=
        formatted(", read in {:.2f} s ({:.0f} tok/s); reply {} tokens in {:.2f} s ({:.1f} tok/s)",
                  prompt_seconds, prompt_speed(), generated_tokens, reply_seconds, reply_speed());
  }
  if (acceptance.proposed() > 0) {
    line += formatted("; {} of {} guesses kept", acceptance.accepted(), acceptance.proposed());
  }
  if (thinking_cut) line += formatted("; thinking cut at {} tokens", reasoning_tokens);
  if (whole_calls > 0) line += formatted("; tool calls: {}", whole_calls);
  line += formatted("; {}", kFinishes[static_cast<size_t>(finish)]);
  if (looped) line += ": the reply was a loop, and kept repeating itself";
  return miss ? line + "; cache miss: " + miss->description() : line;
}

}  // namespace tokspur
