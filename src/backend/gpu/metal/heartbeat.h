// A thread that repeats a request for as long as something is in use.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace tokspur::metal {

class Heartbeat {
 public:
  using Clock = std::chrono::steady_clock;

  // Calls `beat` every `period` until `patience` has passed since the last use, and then `rest`.
  Heartbeat(Clock::duration period, Clock::duration patience, std::function<void()> beat,
            std::function<void()> rest);
  ~Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;

  void note_use();

 private:
  void run(Clock::duration period, const std::function<void()>& beat,
           const std::function<void()>& rest);

  Clock::duration patience_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Clock::time_point last_use_;
  bool in_use_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tokspur::metal
