#include "engine/active_request.h"

#include <utility>

#include "base/format.h"
#include "grammar/constraint_matcher.h"

namespace tokspur {

ActiveRequest::ActiveRequest(const ServedModel& model, Request request)
    : model_(model),
      request_(std::move(request)),
      summary_{.prompt_tokens = request_.prompt.size()},
      reply_(model, request_, summary_) {
  if (!request_.syntax) return;
  constraint_ =
      std::make_unique<ConstraintMatcher>(*model.reply_vocabulary, *request_.syntax, request_.tools,
                                          request_.constraints, reply_.limit(), model.admit);
}

void ActiveRequest::run(Runner& source, const std::function<void(std::string_view)>& log,
                        Activity& activity) {
  summary_.queued_seconds = lap_seconds();
  try {
    if (!reply_.finished() && !cancelled()) {
      Sampler sampler(request_.sampling, request_.prompt, model_.textless, constraint_.get());
      source.generate(request_, sampler, *this);
    }
    reading_.reset();
    log(summary_.description());
    activity.add({.kind = request_.metadata.kind, .summary = summary_});
    const std::lock_guard lock(mutex_);
    pending_.summary = summary_;
  } catch (const std::exception& error) {
    reading_.reset();
    log(formatted("prompt {} tokens; failed: {}", summary_.prompt_tokens, error.what()));
    activity.add({.kind = request_.metadata.kind, .failed = true, .summary = summary_});
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
  }
  changed_.notify_one();
}

void ActiveRequest::reused(size_t tokens) {
  const std::lock_guard lock(mutex_);
  summary_.reused_tokens = tokens;
}

void ActiveRequest::reached(size_t tokens) {
  const size_t read = tokens - std::min(tokens, summary_.reused_tokens);
  if (!reading_) reading_.emplace(ProgressLine::Unit::tokens);
  reading_->show("reading the prompt", read, summary_.prompt_tokens - summary_.reused_tokens);
  const std::lock_guard lock(mutex_);
  summary_.read_tokens = read;
}

RequestProgress ActiveRequest::progress() {
  const std::lock_guard lock(mutex_);
  return {summary_.reused_tokens, summary_.read_tokens, summary_.generated_tokens};
}

bool ActiveRequest::take(SampledToken token) {
  reading_.reset();
  (summary_.generated_tokens == 0 ? summary_.prompt_seconds : summary_.reply_seconds) +=
      lap_seconds();
  {
    const std::lock_guard lock(mutex_);
    summary_.read_tokens = summary_.prompt_tokens - summary_.reused_tokens;
    reply_.add(std::move(token), pending_);
  }
  changed_.notify_one();
  return !reply_.finished() && !cancelled();
}

RequestUpdate ActiveRequest::collect(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return !pending_.empty() || failure_; });
  if (pending_.empty() && failure_) std::rethrow_exception(failure_);
  return std::exchange(pending_, {});
}

double ActiveRequest::lap_seconds() {
  const auto now = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(now - std::exchange(lap_start_, now)).count();
}

}  // namespace tokspur
