// Decides which requests run, and what the next step does. Pure logic: it has no clock, no threads
// and no model.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/request.h"
#include "speculation/step_costs.h"

namespace tokspur {

using RequestId = uint64_t;

struct SchedulerLimits {
  uint32_t parallel = 1;      // running requests
  uint32_t prefill_rows = 1;  // of a full chunk
  // The running requests' sequences must fit in this together, unless there is only one.
  uint64_t memory_bytes = UINT64_MAX;
  uint64_t sequence_bytes = 0;  // that one takes whatever its length
  uint64_t token_bytes = 0;
};

enum class Stage : uint8_t {
  start,    // it holds no sequence, and its next prefill step only looks in the prefix cache
  prefill,  // its sequence lacks some of its tokens
  decode,
};

struct Position {
  Stage stage = Stage::start;
  size_t held = 0;    // tokens in its sequence
  size_t length = 0;  // of its prompt and its reply so far
};

struct Step {
  enum class Kind : uint8_t {
    idle,
    prefill,  // one chunk of one request
    decode,   // one pass for all the requests
    suspend,  // one request hands its sequence to the prefix cache, and waits again
  };

  Kind kind = Kind::idle;
  std::vector<RequestId> requests;
  bool interactive = false;  // the first of them is the interactive request
  bool alone = false;        // only one request is running
  uint32_t rows = 0;         // the most for a chunk
};

struct StepResult {
  double seconds = 0;
  // What the first request's part of a decode step would cost by itself, in plain steps.
  double first_cost = 1;
  bool out_of_memory = false;       // so it was not run. Never for a step that is alone.
  std::vector<Position> positions;  // of the step's requests
};

// The oldest main request is the interactive one. It starts at once, if need be in another's place,
// and the others get only the time that leaves it kInteractivePace of its speed. Without one, all
// get equal time.
class Scheduler {
 public:
  using Time = std::chrono::steady_clock::time_point;

  static constexpr double kInteractivePace = 0.86;  // 85% is promised, and estimates err

  struct Job {
    RequestId id = 0;
    RequestKind kind = RequestKind::main;
    std::span<const Token> prompt;
    Time arrival;
    Time due;  // nothing that arrives later starts before it, but the interactive request
    Time waiting_since;
    bool running = false;
    Position position;
    uint64_t last_chunk = 0;  // the number of its latest prefill step
  };

  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits) {}

  // Ids ascend. `prompt` must last until the request is removed.
  void add(RequestId id, RequestKind kind, std::span<const Token> prompt, Time now);
  void remove(RequestId id);

  // Each step is recorded before the next is planned, and before its requests are removed.
  // `room` is the memory that sequences could have now, if every checkpoint were evicted.
  Step plan(Time now, uint64_t room = UINT64_MAX);
  void record(const Step& step, const StepResult& result, Time now);

  std::vector<const Job*> running() const;  // the interactive one first
  std::vector<const Job*> waiting() const;  // in the order in which they are due

 private:
  const Job* interactive() const;
  Job& job(RequestId id);
  uint64_t bytes_of(const Job& job) const;
  bool fits(const Job& job) const;
  bool is_overfull() const;
  bool follows_a_prefill(const Job& job) const;
  bool admit(Time now);
  bool admit_interactive(Job& lead, Time now);
  Step choose(const std::vector<const Job*>& running) const;
  Step prefill_step(const Job& job) const;
  double expected_seconds(const Step& prefill, const Job& job) const;
  void record_time(const Step& step, const StepResult& result);
  void give_credit(double seconds);

  SchedulerLimits limits_;
  std::vector<Job> jobs_;  // in the order in which they are due
  uint64_t room_ = UINT64_MAX;
  bool out_of_memory_ = false;
  bool full_ = false;     // memory ran out, and no request has ended since
  Time protected_until_;  // for a request that was starving
  uint64_t chunks_ = 0;

  // The time that the other requests may take, in seconds. It is negative if they took more.
  double decode_credit_ = 0;
  double prefill_credit_ = 0;

  // Measured, in seconds.
  double row_seconds_ = 0;     // of prefill
  double decode_seconds_ = 0;  // what the others last added to a step, or took in one of their own
  RequestId measured_ = 0;     // the interactive request that the next two are about
  RecentMedian plain_step_;    // of that request alone
  uint32_t shared_steps_ = 0;  // since it last decoded alone
};

}  // namespace tokspur
