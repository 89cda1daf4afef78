#include "grammar/time_limit.h"

#include "base/error.h"
#include "base/format.h"
#include "base/system.h"

namespace tokspur {

// The thread's clock takes a system call, and the steady one does not.
void TimeLimit::check() {
  constexpr std::chrono::milliseconds kReadingInterval{10};
  if (const auto now = std::chrono::steady_clock::now(); now >= next_reading_) {
    const double used = thread_seconds();
    if (!start_) start_ = used;
    if (used - *start_ > seconds_) {
      has_run_out_ = true;
      steps_ = kStepsBetweenChecks;
      throw RequestError("",
                         formatted("the schema takes over {} s to enforce: simplify it", seconds_));
    }
    next_reading_ = now + kReadingInterval;
  }
  steps_ = 0;
}

}  // namespace tokspur
