// Bounds the processor time that schemas may take. Size alone does not: ten thousand references
// to one long enum are soon written.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace tokspur {

// Counts the calling thread's own time, which other programs' load does not stretch. Once that has
// run out, check() and tick() throw RequestError until restart().
class TimeLimit {
 public:
  // Twenty strict tools of a real agent take a few hundredths of a second.
  static constexpr double kUsualSeconds = 5;

  explicit TimeLimit(double seconds) : seconds_(seconds) {}

  // Before work that may take as long as one reading of a schema.
  void check();
  // In place of check(), for steps of a few nanoseconds each.
  void tick(uint64_t steps = 1) {
    steps_ += steps;
    if (steps_ >= kStepsBetweenChecks) check();
  }
  bool has_run_out() const { return has_run_out_; }
  // Gives the whole time anew, from the next check on. That may be on another thread.
  void restart() { *this = TimeLimit(seconds_); }

 private:
  static constexpr uint64_t kStepsBetweenChecks = 4096;

  double seconds_;
  uint64_t steps_ = 0;
  bool has_run_out_ = false;
  std::optional<double> start_;  // by the thread's clock
  std::chrono::steady_clock::time_point next_reading_;
};

}  // namespace tokspur
