#include "base/worker_pool.h"

#include <chrono>
#include <system_error>

#include "base/error.h"
#include "base/format.h"
#include "base/machine.h"

namespace tokspur {
namespace {

// Longer than the gaps between the operators of one step, and short beside a time slice.
constexpr std::chrono::microseconds kSpinTime{100};

void relax_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

template <class Condition>
void WorkerPool::Signal::wait(const Condition& holds) {
  if (holds()) return;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      relax_processor();
      if (holds()) return;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  std::unique_lock lock(mutex_);
  while (true) {
    ++sleepers_;
    if (holds()) return;
    wake_.wait(lock);
  }
}

// The count is cleared here, not by those who wake: they may wait long for a processor.
void WorkerPool::Signal::notify() {
  if (sleepers_ == 0) return;
  {
    const std::lock_guard lock(mutex_);
    sleepers_ = 0;
  }
  wake_.notify_all();
}

WorkerPool::WorkerPool(unsigned threads) : shares_(threads) {
  TOKSPUR_ASSERT(threads > 0);
  try {
    for (unsigned thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (const std::system_error& refusal) {
    stop();
    throw Error(formatted("cannot start {} threads: {}", threads, refusal.what()));
  }
}

WorkerPool::~WorkerPool() { stop(); }

void WorkerPool::stop() {
  stopping_ = true;
  posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void WorkerPool::run_job(uint32_t tasks, Job job) {
  if (tasks <= 1 || workers_.empty()) {
    for (uint32_t task = 0; task < tasks; ++task) job.call(job.body, task);
    return;
  }
  job_ = job;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (uint64_t thread = 0; thread < threads(); ++thread) {
    const uint64_t first = tasks * thread / threads();
    const uint64_t end = tasks * (thread + 1) / threads();
    shares_[thread].tasks.store(end << 32 | first, std::memory_order_release);
  }
  ++jobs_posted_;
  posted_.notify();
  take_tasks(0);
  finished_.wait([this] { return unfinished_ == 0; });
}

void WorkerPool::take_tasks(unsigned thread) {
  uint32_t done = 0;
  for (unsigned turn = 0; turn < threads(); ++turn) {
    std::atomic<uint64_t>& share = shares_[(thread + turn) % threads()].tasks;
    uint64_t seen = share.load(std::memory_order_relaxed);
    while (static_cast<uint32_t>(seen) < seen >> 32) {
      if (!share.compare_exchange_weak(seen, seen + 1, std::memory_order_acquire)) continue;
      job_.call(job_.body, static_cast<uint32_t>(seen));
      ++done;
      ++seen;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
}

void WorkerPool::work(unsigned thread) {
  prefer_fast_cores();
  uint64_t jobs_seen = 0;
  while (true) {
    posted_.wait([&] { return jobs_posted_ != jobs_seen || stopping_; });
    if (stopping_) return;
    jobs_seen = jobs_posted_;
    take_tasks(thread);
  }
}

}  // namespace tokspur
