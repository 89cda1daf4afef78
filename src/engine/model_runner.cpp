#include "engine/model_runner.h"

#include <chrono>
#include <new>

#include "base/error.h"
#include "engine/make_request.h"
#include "engine/own_replies.h"

namespace tokspur {
namespace {

constexpr size_t kListedMisses = 16;

Standing standing_of(TurnKind kind) {
  if (kind == TurnKind::main) return Standing::main;
  return kind == TurnKind::sub_agent ? Standing::sub_agent : Standing::side;
}

std::vector<Mark> marks_at(std::span<const size_t> message_starts, size_t preamble_end) {
  std::vector<Mark> marks = {{preamble_end, Place::preamble}};
  for (const size_t start : message_starts) marks.push_back({start, Place::message});
  return marks;
}

// A retry must read at least the last token, for its logits.
std::vector<Mark> marks_of(const TurnRequest& request) {
  const size_t last = request.prompt.size() - 1;
  if (request.history == nullptr) return {{last, Place::reply}};
  std::vector<Mark> marks =
      marks_at(request.history->message_starts, request.history->preamble_end);
  marks.push_back({std::min(request.history->reply_start, last), Place::reply});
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

ModelSource::ModelSource(Model& model, const ServedModel& served, const Ledger& ledger,
                         LowerTier* lower, const SpeculationOptions& speculation)
    : model_(model),
      served_(served),
      lower_(lower),
      context_(model, ledger, {.context = served.context, .lower = lower}),
      speculation_(model, context_, served, ledger, speculation),
      logits_(model.config().vocabulary),
      miss_finder_(served.tokenizer),
      status_{.usage = context_.usage()} {
  if (lower != nullptr) served.record->load(lower->load_notes());
}

void ModelSource::generate(const TurnRequest& request, Sampler& sampler, TokenSink& sink) {
  if (request.requester.kind == TurnKind::main) outlook_ = {};
  guarded([&] {
    std::vector<Token> reply;
    if (read_prompt(request, sink))
      reply = speculation_.write_reply(request, sampler, sink, logits_);
    context_.end_turn();
    remember(request, reply, !sink.cancelled());
  });
}

// Leaves the first logits in place, unless it is cancelled.
bool ModelSource::read_prompt(const TurnRequest& request, TokenSink& sink) {
  const auto start = std::chrono::steady_clock::now();
  const auto cancelled = [&] { return sink.cancelled(); };
  const Resumption resumption =
      context_.begin_turn(request.prompt, standing_of(request.requester.kind), cancelled);
  sink.reused(resumption.reused);
  const std::optional<uint32_t> row = context_.read(request.prompt, marks_of(request), [&] {
    sink.reached(context_.length());
    return sink.cancelled();
  });
  if (row) context_.with_room([&] { model_.logits(*row, logits_); });

  if (std::optional<Miss> miss = miss_finder_.find(request, resumption)) {
    miss->seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    sink.missed(*miss);
    const std::lock_guard lock(mutex_);
    ++status_.miss_count;
    status_.misses.push_front(*miss);
    if (status_.misses.size() > kListedMisses) status_.misses.pop_back();
  }
  return row.has_value();
}

void ModelSource::remember(const TurnRequest& request, std::span<const Token> reply,
                           bool delivered) {
  if (request.history == nullptr) return;
  // Notes go to disk only beside their sequences, which a side request's never do.
  const Record::Keeping keeping = standing_of(request.requester.kind) == Standing::side
                                      ? Record::Keeping::in_memory
                                      : Record::Keeping::stored;
  if (keeping == Record::Keeping::stored) renew_replies(served_, request);
  if (reply.empty() || !request.syntax ||
      request.history->conversation.ending != PromptEnding::new_reply) {
    return miss_finder_.remember(request, nullptr);
  }
  Message message = record_reply(served_, request, reply, keeping);
  miss_finder_.remember(request, &message);
  if (!delivered || request.requester.kind != TurnKind::main) return;
  if (drops_reasoning(request.history->conversation)) message.reasoning.reset();
  // A user speaks in the end, and reading for that while tools run leaves little for later.
  outlook_ = {request.history->conversation, {Role::user}};
  if (!message.calls.empty()) outlook_.speakers.push_back(Role::tool);
  outlook_.conversation.messages.push_back(std::move(message));
}

void ModelSource::idle(const std::function<bool()>& interrupted) {
  guarded([&] {
    hand_down(interrupted);
    // shed() empties the outlook, and may be called from `interrupted`.
    while (!interrupted() && !outlook_.speakers.empty()) {
      if (!read_ahead(outlook_.speakers.back(), interrupted)) return;
      if (!outlook_.speakers.empty()) outlook_.speakers.pop_back();
    }
  });
}

// Returns false if it was interrupted.
bool ModelSource::read_ahead(Role speaker, const std::function<bool()>& interrupted) {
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
  return context_.read_ahead(std::span(prompt.tokens).first(prompt.message_starts.back()),
                             marks_at(prompt.message_starts, prompt.preamble_end), interrupted);
}

// The notes go first: without them, a later process could not find the sequences.
void ModelSource::hand_down(const std::function<bool()>& interrupted, Need least) {
  if (lower_ == nullptr) return;
  lower_->add_notes(served_.record->take_unsaved(), [&] { return served_.record->take_latest(); });
  context_.offer_to_lower(interrupted, least);
}

void ModelSource::shed(uint64_t bytes) {
  outlook_ = {};
  context_.shed(bytes);
  publish_usage();
}

void ModelSource::flush(const std::function<bool()>& late) {
  guarded([&] {
    hand_down([] { return false; }, Need::current);
    hand_down(late);
  });
}

// Leaves the context fit for the next turn, whatever `work` throws.
void ModelSource::guarded(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    outlook_ = {};
    // A refusal by the ledger, or of a schema that proves too intricate in the middle of a reply.
    if (error_is<MemoryError>(error) || error_is<RequestError>(error)) {
      context_.end_turn();
    } else if (error_is<DeviceError>(error) || error_is<std::bad_alloc>(error)) {
      // A device reports a fault some time after it, and the heap can fail in the middle of a
      // change to the tree, so nothing can be trusted.
      context_.clear();
    } else {
      context_.abandon_turn();
    }
    publish_usage();
    throw;
  }
  publish_usage();
}

void ModelSource::publish_usage() {
  const ContextUsage usage = context_.usage();
  const std::lock_guard lock(mutex_);
  status_.usage = usage;
}

CacheStatus ModelSource::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace tokspur
