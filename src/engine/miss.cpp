#include "engine/miss.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "chat/jinja/python_strings.h"
#include "context/context.h"
#include "context/save_plan.h"
#include "engine/turn.h"
#include "text/tokenizer.h"

namespace tokspur {
namespace {

// The index of the message that holds the token at `position`.
std::optional<size_t> message_at(const History& history, size_t position) {
  const std::vector<size_t>& starts = history.message_starts;
  std::optional<size_t> found;
  for (size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] <= position && (!found || starts[i] >= starts[*found])) found = i;
  }
  return found;
}

// Of the message's own text or, if it has reasoning or calls too, of its rendering.
std::string text_before(size_t position, size_t index, const TurnRequest& request,
                        const Tokenizer& tokenizer) {
  const History& history = *request.history;
  const size_t start = history.message_starts[index];
  size_t end = std::max(history.reply_start, position);
  for (const size_t other : history.message_starts) {
    if (other > start) end = std::min(end, other);
  }
  const std::span<const Token> tokens = std::span(request.prompt).subspan(start, end - start);
  std::string before = tokenizer.decode(tokens.first(position - start));
  const Message& message = history.conversation.messages[index];
  const std::string_view text = jinja::stripped(message.text, jinja::Side::both);
  const size_t markup = tokenizer.decode(tokens).rfind(text);
  if (message.reasoning || !message.calls.empty() || markup == std::string::npos) return before;
  const size_t margin = text.empty() ? 0 : text.data() - message.text.data();
  return message.text.substr(0, before.size() > markup ? margin + before.size() - markup : 0);
}

std::optional<Miss::Cause> cause_of(const TurnRequest& request, const Resumption& at) {
  const History* history = request.history.get();
  if (history == nullptr) {
    // Passes of up to 2,048 rows set the distance between a plain prompt's states.
    if (at.seen > at.reused + (at.differs ? 4 * kInterval + kAllowance : kAllowance)) {
      return Miss::Cause::evicted;
    }
    return at.differs && at.seen > kAllowance ? std::optional(Miss::Cause::changed) : std::nullopt;
  }

  const bool changed = at.differs && at.seen < history->reply_start;
  size_t due = std::min(at.seen, history->reply_start);  // where a state should have been
  if (changed) {
    const std::optional<size_t> message = message_at(*history, at.seen);
    due = message ? history->message_starts[*message] : 0;
  }
  if (due > at.reused + kAllowance) return Miss::Cause::evicted;

  const std::vector<Message>& messages = history->conversation.messages;
  const bool has_replies = std::any_of(messages.begin(), messages.end(), [](const Message& each) {
    return each.role == Role::assistant;
  });
  if (!has_replies) {
    // Another task is no miss, and nor is another program's system text.
    const bool same_program = at.seen > kAllowance && at.seen < history->preamble_end;
    return changed && same_program ? std::optional(Miss::Cause::changed) : std::nullopt;
  }
  if (at.seen == 0) return Miss::Cause::unseen;
  return changed ? std::optional(Miss::Cause::changed) : std::nullopt;
}

}  // namespace

std::string_view Miss::cause_name() const {
  constexpr std::array<std::string_view, 3> kCauses = {"changed", "evicted", "unseen"};
  return kCauses[static_cast<size_t>(cause)];
}

std::string Miss::description() const {
  const std::string where =
      message ? formatted("message {} ({})", *message, part) : formatted("the {}", part);
  const std::string cost = formatted("read {} tokens in {:.2f} s", tokens, seconds);
  if (cause == Cause::unseen) return "this conversation was not seen before: " + cost;
  if (cause == Cause::evicted) {
    return formatted("{} tokens from {} on were no longer held: {}", seen_tokens, where, cost);
  }
  return formatted("{} changed after {} characters: {}, {} of them before the change", where,
                   character, cost, seen_tokens);
}

std::optional<Miss> find_miss(const TurnRequest& request, const Resumption& resumption,
                              const Tokenizer& tokenizer) {
  const std::optional<Miss::Cause> cause = cause_of(request, resumption);
  if (!cause) return {};
  Miss miss = {.cause = *cause,
               .part = "prompt",
               .tokens = request.prompt.size() - resumption.reused,
               .seen_tokens = resumption.seen - resumption.reused};
  const size_t position = cause == Miss::Cause::changed ? resumption.seen : resumption.reused;
  const History* history = request.history.get();
  std::string before;
  if (const auto index = history != nullptr ? message_at(*history, position) : std::nullopt) {
    miss.message = *index + 1;
    miss.part = role_name(history->conversation.messages[*index].role);
    before = text_before(position, *index, request, tokenizer);
  } else {
    if (history != nullptr) miss.part = history->conversation.tools.empty() ? "start" : "tools";
    before = tokenizer.decode(std::span(request.prompt).first(position));
  }
  miss.character = std::count_if(before.begin(), before.end(), [](char byte) {
    return (static_cast<uint8_t>(byte) & 0xc0) != 0x80;
  });
  return miss;
}

}  // namespace tokspur
