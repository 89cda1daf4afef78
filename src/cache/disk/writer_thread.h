// The thread that does all the writing, so that a slow disk never holds up a request.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "backend/backend.h"

namespace tokspur {

// Tasks run in order and must not throw. Only the back end's thread may read its memory, so a task
// that needs some runs while that thread attends it.
class WriterThread {
 public:
  class Abandoned : public std::exception {};

  // `chore` is the first task, and runs again after each `interval`.
  WriterThread(size_t buffer_bytes, std::function<void()> chore,
               std::chrono::milliseconds interval);
  ~WriterThread();  // finishes the tasks that were posted
  WriterThread(const WriterThread&) = delete;
  WriterThread& operator=(const WriterThread&) = delete;

  void post(std::function<void()> task);

  // Runs `task` once the earlier ones have ended, and serves its fetches. Returns true when it has
  // ended, or false within a millisecond or so of being `interrupted`, while it may still run.
  bool attend(Backend& backend, std::function<void()> task,
              const std::function<bool()>& interrupted);

  // For an attended task. Both throw Abandoned once attend() has returned.
  std::span<const std::byte> fetch(Slice piece);
  void check_attended();

 private:
  void run();

  std::vector<std::byte> buffer_;
  std::function<void()> chore_;
  std::chrono::milliseconds interval_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;  // the first is running
  std::optional<Slice> wanted_;
  bool abandoned_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace tokspur
