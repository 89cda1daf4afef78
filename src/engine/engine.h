// A bounded queue of turns, and the one thread that runs them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "base/error.h"
#include "engine/activity.h"
#include "engine/request.h"
#include "engine/request_queue.h"
#include "engine/runner.h"
#include "engine/served_model.h"

namespace tokspur {

class ContextOverflow : public RequestError {
 public:
  ContextOverflow(size_t prompt_tokens, size_t context);
};

class QueueFull : public Error {
 public:
  using Error::Error;
};

class ActiveRequest;

// The caller's end of a turn. Destroying it cancels the turn, whether queued or running.
class RequestHandle {
 public:
  RequestHandle(RequestHandle&&) = default;
  RequestHandle& operator=(RequestHandle&&) = delete;
  ~RequestHandle();

  // Empty if nothing happens within `patience`. Throws whatever made the turn fail.
  RequestUpdate wait(std::chrono::milliseconds patience);

 private:
  friend class Engine;
  explicit RequestHandle(std::shared_ptr<ActiveRequest> runner) : runner_(std::move(runner)) {}

  std::shared_ptr<ActiveRequest> runner_;
};

struct QueueState {
  struct Turn {
    RequestKind kind;
    size_t prompt_tokens;
    std::chrono::steady_clock::time_point arrival;
  };
  std::optional<Turn> running;
  RequestProgress progress;   // of that one
  std::vector<Turn> waiting;  // in the order in which they will run
};

// Safe on any thread. It must outlive its turns.
class Engine {
 public:
  static constexpr size_t kMaxQueued = 32;

  // `log` gets a line for each turn.
  Engine(const ServedModel& model, Runner& source, std::function<void(std::string_view)> log);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const ServedModel& model() const { return model_; }

  // Throws RequestError, ContextOverflow or QueueFull before any work is done.
  [[nodiscard]] RequestHandle submit(Request request);

  QueueState queue_state();
  ActivityReport activity() const { return activity_.report(); }

 private:
  struct Job {
    std::shared_ptr<ActiveRequest> runner;
    QueueState::Turn facts;
  };

  void run_requests();
  bool idle_until_work();
  std::shared_ptr<ActiveRequest> next_request();
  void drop_cancelled();

  const ServedModel& model_;
  Runner& source_;
  std::function<void(std::string_view)> log_;
  Activity activity_;

  std::mutex mutex_;  // guards what follows, but for the thread
  std::condition_variable changed_;
  RequestQueue<Job> queue_;
  std::optional<Job> running_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace tokspur
