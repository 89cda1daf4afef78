#include "engine/activity.h"

namespace tokspur {

void Activity::add(TurnKind kind, const TurnSummary& summary, bool failed) {
  constexpr size_t kRecentTurns = 32;
  const std::lock_guard lock(mutex_);
  ++report_.turns;
  report_.failed += failed ? 1 : 0;
  report_.cancelled += !failed && summary.finish == Finish::cancelled ? 1 : 0;
  report_.reused_tokens += summary.reused_tokens;
  report_.read_tokens += summary.read_tokens;
  report_.generated_tokens += summary.generated_tokens;
  report_.queued_seconds += summary.queued_seconds;
  report_.prompt_seconds += summary.prompt_seconds;
  report_.reply_seconds += summary.reply_seconds;
  report_.recent.push_front({report_.turns, std::time(nullptr), kind, failed, summary});
  if (report_.recent.size() > kRecentTurns) report_.recent.pop_back();
}

ActivityReport Activity::report() const {
  const std::lock_guard lock(mutex_);
  return report_;
}

}  // namespace tokspur
