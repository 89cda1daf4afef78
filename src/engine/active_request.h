// One turn, from the queue to its end: the engine's thread runs it while another collects updates.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "base/log.h"
#include "engine/activity.h"
#include "engine/reply_builder.h"
#include "engine/runner.h"

namespace tokspur {

class ActiveRequest final : public OutputStream {
 public:
  // Throws RequestError for demands that cannot be met.
  ActiveRequest(const ServedModel& model, Request request);

  // On the engine's thread. A failure is kept for collect() to throw.
  void run(Runner& source, const std::function<void(std::string_view)>& log, Activity& activity);

  RequestUpdate collect(std::chrono::milliseconds patience);
  RequestProgress progress();
  void cancel() { cancelled_ = true; }
  bool cancelled() const override { return cancelled_; }

 private:
  void reused(size_t tokens) override;
  void reached(size_t tokens) override;
  void missed(const Miss& miss) override { summary_.miss = miss; }
  void speculated(const AcceptanceStats& acceptance) override { summary_.acceptance = acceptance; }
  bool take(SampledToken token) override;
  double lap_seconds();

  const ServedModel& model_;
  Request request_;
  RequestSummary summary_;
  ReplyBuilder reply_;
  std::unique_ptr<TokenFilter> constraint_;
  std::chrono::steady_clock::time_point lap_start_ = std::chrono::steady_clock::now();
  std::optional<ProgressLine> reading_;
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;  // guards what follows, and changes to the summary's token counts
  std::condition_variable changed_;
  RequestUpdate pending_;
  std::exception_ptr failure_;
};

}  // namespace tokspur
