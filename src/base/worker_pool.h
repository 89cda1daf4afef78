// Threads for many short jobs in a row, on a machine that may be busy with other things.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace tokspur {

// Each thread starts on its own consecutive share of a job's tasks, then helps with the others'.
// A job waits for tasks and never for threads, so a worker that the system has set aside delays
// nothing unless it holds a task. Waiting threads spin briefly and then sleep.
class WorkerPool {
 public:
  // The thread that calls run() is one of the `threads`. Throws Error if they cannot be started.
  explicit WorkerPool(unsigned threads);
  ~WorkerPool();
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  unsigned threads() const { return static_cast<unsigned>(shares_.size()); }

  // Calls body(i), which must not throw, for every i below `tasks`. One job runs at a time.
  template <class Body>
  void run(uint32_t tasks, const Body& body) {
    const auto call = [](const void* erased, uint32_t task) {
      (*static_cast<const Body*>(erased))(task);
    };
    run_job(tasks, {call, &body});
  }

 private:
  static constexpr size_t kCacheLine = 128;  // Apple's; twice that of most others

  struct Job {
    void (*call)(const void* body, uint32_t task) = nullptr;
    const void* body = nullptr;
  };

  // The end of the share in the high half, and its next task in the low half. As they are one
  // word, whoever claims a task has claimed it from the current job, however late it comes.
  struct alignas(kCacheLine) Share {
    std::atomic<uint64_t> tasks = 0;
  };

  // Where threads wait for a condition on sequentially consistent atomics.
  class alignas(kCacheLine) Signal {
   public:
    template <class Condition>
    void wait(const Condition& holds);
    void notify();

   private:
    std::atomic<unsigned> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  void run_job(uint32_t tasks, Job job);
  void take_tasks(unsigned thread);
  void work(unsigned thread);
  void stop();

  Signal posted_;
  Signal finished_;
  alignas(kCacheLine) std::atomic<uint32_t> unfinished_ = 0;
  alignas(kCacheLine) std::atomic<uint64_t> jobs_posted_ = 0;
  std::atomic<bool> stopping_ = false;
  Job job_;
  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
};

}  // namespace tokspur
