#include "engine/engine.h"

#include "base/format.h"
#include "base/machine.h"
#include "engine/active_request.h"

namespace tokspur {
namespace {

void check_request(const ServedModel& model, const Request& request) {
  if (request.prompt.empty()) throw RequestError("prompt", "the prompt is empty");
  if (request.prompt.size() > model.context)
    throw ContextOverflow(request.prompt.size(), model.context);
  const auto check_token = [&](Token token, const char* field) {
    if (token >= 0 && static_cast<uint32_t>(token) < model.vocabulary) return;
    throw RequestError(field, formatted("{}: token {} is outside the vocabulary of {}", field,
                                        token, model.vocabulary));
  };
  for (const Token token : request.prompt) check_token(token, "prompt");
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token(token, "logit_bias");
}

}  // namespace

// Agents recognise the first sentence and LiteLLM the second. They answer by summarising.
ContextOverflow::ContextOverflow(size_t prompt_tokens, size_t context)
    : RequestError("", formatted("prompt is too long: {} tokens > {} maximum. This model's maximum "
                                 "context length is {} tokens.",
                                 prompt_tokens, context, context)) {}

RequestHandle::~RequestHandle() {
  if (runner_ != nullptr) runner_->cancel();
}

RequestUpdate RequestHandle::wait(std::chrono::milliseconds patience) {
  return runner_->collect(patience);
}

Engine::Engine(const ServedModel& model, Runner& source, std::function<void(std::string_view)> log)
    : model_(model), source_(source), log_(std::move(log)), thread_([this] { run_requests(); }) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

RequestHandle Engine::submit(Request request) {
  check_request(model_, request);
  const QueueState::Turn facts = {request.metadata.kind, request.prompt.size(),
                                  std::chrono::steady_clock::now()};
  auto runner = std::make_shared<ActiveRequest>(model_, std::move(request));
  const std::lock_guard lock(mutex_);
  drop_cancelled();
  if (queue_.entries().size() >= kMaxQueued) {
    throw QueueFull(formatted("the server is busy: {} requests are waiting", kMaxQueued));
  }
  queue_.add({runner, facts}, facts.kind, facts.arrival);
  changed_.notify_one();
  return RequestHandle(std::move(runner));
}

QueueState Engine::queue_state() {
  const std::lock_guard lock(mutex_);
  drop_cancelled();
  QueueState state;
  if (running_) state = {running_->facts, running_->runner->progress()};
  for (const auto& entry : queue_.entries()) state.waiting.push_back(entry.turn.facts);
  return state;
}

// The engine's thread.
void Engine::run_requests() {
  prefer_fast_cores();
  while (idle_until_work()) {
    if (const std::shared_ptr<ActiveRequest> turn = next_request())
      turn->run(source_, log_, activity_);
  }
}

// Returns false once the engine is closing.
bool Engine::idle_until_work() {
  const auto wanted = [&] { return closing_ || !queue_.entries().empty(); };
  std::unique_lock lock(mutex_);
  running_.reset();
  while (!wanted()) {
    lock.unlock();
    try {
      source_.idle([&] {
        const std::lock_guard brief(mutex_);
        return wanted();
      });
    } catch (const std::exception& error) {
      log_(formatted("work between turns failed: {}", error.what()));
    }
    lock.lock();
    changed_.wait_for(lock, std::chrono::seconds(1), wanted);
  }
  return !closing_;
}

// Null if the waiting turns have been cancelled since.
std::shared_ptr<ActiveRequest> Engine::next_request() {
  const std::lock_guard lock(mutex_);
  if (queue_.entries().empty()) return nullptr;
  return running_.emplace(queue_.take()).runner;
}

void Engine::drop_cancelled() {
  queue_.drop_if([](const Job& job) { return job.runner->cancelled(); });
}

}  // namespace tokspur
