#include "backend/gpu/metal/heartbeat.h"

#include <utility>

namespace tokspur::metal {

Heartbeat::Heartbeat(Clock::duration period, Clock::duration patience, std::function<void()> beat,
                     std::function<void()> rest)
    : patience_(patience),
      thread_(&Heartbeat::run, this, period, std::move(beat), std::move(rest)) {}

Heartbeat::~Heartbeat() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Heartbeat::note_use() {
  const std::lock_guard lock(mutex_);
  last_use_ = Clock::now();
  if (!std::exchange(in_use_, true)) changed_.notify_one();
}

void Heartbeat::run(Clock::duration period, const std::function<void()>& beat,
                    const std::function<void()>& rest) {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return in_use_ || stopping_; });
    if (stopping_) return;
    beat();
    changed_.wait_for(lock, period, [&] { return stopping_; });
    in_use_ = !stopping_ && Clock::now() - last_use_ < patience_;
    if (!in_use_) rest();
  }
}

}  // namespace tokspur::metal
