#include "engine/model_runner.h"

#include <chrono>
#include <new>

#include "base/error.h"
#include "engine/make_request.h"
#include "engine/own_replies.h"

namespace tokspur {
namespace {

constexpr size_t kListedMisses = 16;

Priority priority_of(RequestKind kind) {
  if (kind == RequestKind::main) return Priority::main;
  return kind == RequestKind::sub_agent ? Priority::sub_agent : Priority::side;
}

std::vector<Checkpoint> marks_at(std::span<const size_t> message_starts, size_t preamble_end) {
  std::vector<Checkpoint> marks = {{preamble_end, CheckpointKind::preamble}};
  for (const size_t start : message_starts) marks.push_back({start, CheckpointKind::message});
  return marks;
}

// A retry must read at least the last token, for its logits.
std::vector<Checkpoint> marks_of(const Request& request) {
  const size_t last = request.prompt.size() - 1;
  if (request.history == nullptr) return {{last, CheckpointKind::reply}};
  std::vector<Checkpoint> marks =
      marks_at(request.history->message_starts, request.history->preamble_end);
  marks.push_back({std::min(request.history->reply_start, last), CheckpointKind::reply});
  return marks;
}

// Whether the client has sent replies back, and none with its reasoning.
bool drops_reasoning(const Conversation& conversation) {
  bool has_replies = false;
  for (const Message& message : conversation.messages) {
    if (message.reasoning) return false;
    has_replies = has_replies || message.role == Role::assistant;
  }
  return has_replies;
}

}  // namespace

ModelRunner::ModelRunner(Model& model, const ServedModel& served, const Ledger& ledger,
                         BackingStore* lower, const SpeculationOptions& speculation)
    : model_(model),
      served_(served),
      lower_(lower),
      cache_(model, ledger, {.context = served.context, .lower = lower}),
      speculation_(model, cache_, served, ledger, speculation),
      logits_(model.config().vocabulary),
      miss_finder_(served.tokenizer),
      status_{.usage = cache_.usage()} {
  if (lower != nullptr) served.record->load(lower->load_notes());
}

void ModelRunner::generate(const Request& request, Sampler& sampler, OutputStream& sink) {
  if (request.metadata.kind == RequestKind::main) outlook_ = {};
  guarded([&] {
    std::vector<Token> reply;
    if (prefill_prompt(request, sink))
      reply = speculation_.write_reply(request, sampler, sink, logits_);
    cache_.end_request();
    remember(request, reply, !sink.cancelled());
  });
}

// Leaves the first logits in place, unless it is cancelled.
bool ModelRunner::prefill_prompt(const Request& request, OutputStream& sink) {
  const auto start = std::chrono::steady_clock::now();
  const auto cancelled = [&] { return sink.cancelled(); };
  const CacheHit hit =
      cache_.begin_request(request.prompt, priority_of(request.metadata.kind), cancelled);
  sink.reused(hit.reused);
  const std::optional<uint32_t> row = cache_.read(request.prompt, marks_of(request), [&] {
    sink.reached(cache_.length());
    return sink.cancelled();
  });
  if (row) cache_.with_room([&] { model_.logits(cache_.latest_pass(), *row, logits_); });

  if (std::optional<Miss> miss = miss_finder_.find(request, hit)) {
    miss->seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    sink.missed(*miss);
    const std::lock_guard lock(mutex_);
    ++status_.miss_count;
    status_.misses.push_front(*miss);
    if (status_.misses.size() > kListedMisses) status_.misses.pop_back();
  }
  return row.has_value();
}

void ModelRunner::remember(const Request& request, std::span<const Token> reply, bool delivered) {
  if (request.history == nullptr) return;
  // Notes go to disk only beside their sequences, which a side request's never do.
  const Record::Keeping keeping = priority_of(request.metadata.kind) == Priority::side
                                      ? Record::Keeping::in_memory
                                      : Record::Keeping::stored;
  if (keeping == Record::Keeping::stored) renew_replies(served_, request);
  if (reply.empty() || !request.syntax ||
      request.history->conversation.ending != PromptEnding::new_reply) {
    return miss_finder_.remember(request, nullptr);
  }
  Message message = record_reply(served_, request, reply, keeping);
  miss_finder_.remember(request, &message);
  if (!delivered || request.metadata.kind != RequestKind::main) return;
  if (drops_reasoning(request.history->conversation)) message.reasoning.reset();
  // A user speaks in the end, and reading for that while tools run leaves little for later.
  outlook_ = {request.history->conversation, {Role::user}};
  if (!message.calls.empty()) outlook_.speakers.push_back(Role::tool);
  outlook_.conversation.messages.push_back(std::move(message));
}

void ModelRunner::idle(const std::function<bool()>& interrupted) {
  guarded([&] {
    write_back(interrupted);
    // evict() empties the outlook, and may be called from `interrupted`.
    while (!interrupted() && !outlook_.speakers.empty()) {
      if (!prefetch(outlook_.speakers.back(), interrupted)) return;
      if (!outlook_.speakers.empty()) outlook_.speakers.pop_back();
    }
  });
}

// Returns false if it was interrupted.
bool ModelRunner::prefetch(Role speaker, const std::function<bool()>& interrupted) {
  Conversation next = outlook_.conversation;
  const std::vector<ToolCall>& calls = outlook_.conversation.messages.back().calls;
  next.messages.push_back(
      {.role = speaker, .text = "?", .call_id = speaker == Role::tool ? calls.front().id : ""});
  Prompt prompt;
  try {
    prompt = resolve_chat(served_, next);
  } catch (const RequestError&) {
    return true;  // the template lets no such message follow
  }
  if (prompt.tokens.size() >= served_.context) return true;
  return cache_.prefetch(std::span(prompt.tokens).first(prompt.message_starts.back()),
                         marks_at(prompt.message_starts, prompt.preamble_end), interrupted);
}

// The notes go first: without them, a later process could not find the sequences.
void ModelRunner::write_back(const std::function<bool()>& interrupted, Need least) {
  if (lower_ == nullptr) return;
  lower_->add_notes(served_.record->take_unsaved(), [&] { return served_.record->take_latest(); });
  cache_.write_back(interrupted, least);
}

void ModelRunner::evict(uint64_t bytes) {
  outlook_ = {};
  cache_.evict(bytes);
  publish_usage();
}

void ModelRunner::flush(const std::function<bool()>& late) {
  guarded([&] {
    write_back([] { return false; }, Need::current);
    write_back(late);
  });
}

// Leaves the context fit for the next turn, whatever `work` throws.
void ModelRunner::guarded(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    outlook_ = {};
    // A refusal by the ledger, or of a schema that proves too intricate in the middle of a reply.
    if (error_is<MemoryError>(error) || error_is<RequestError>(error)) {
      cache_.end_request();
    } else if (error_is<DeviceError>(error) || error_is<std::bad_alloc>(error)) {
      // A device reports a fault some time after it, and the heap can fail in the middle of a
      // change to the tree, so nothing can be trusted.
      cache_.clear();
    } else {
      cache_.abandon_request();
    }
    publish_usage();
    throw;
  }
  publish_usage();
}

void ModelRunner::publish_usage() {
  const PrefixCacheUsage usage = cache_.usage();
  const std::lock_guard lock(mutex_);
  status_.usage = usage;
}

CacheStatus ModelRunner::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace tokspur
