#include "context/context.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tokspur {
namespace {

size_t shared_length(std::span<const Token> a, std::span<const Token> b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

bool is_prefix(std::span<const Token> part, std::span<const Token> whole) {
  return shared_length(part, whole) == part.size();
}

}  // namespace

size_t Context::resume(std::span<const Token> prompt) {
  TOKSPUR_ASSERT(!prompt.empty());
  Timeline last = std::exchange(live_, {});
  const auto consider = [&](const Timeline& held) {
    const size_t shared = shared_length(held.tokens, prompt.first(prompt.size() - 1));
    const bool reachable = shared == held.tokens.size() || !model_.config().is_recurrent();
    if (!reachable || shared <= live_.sequence.length()) return;
    live_.sequence = held.sequence;
    live_.sequence.truncate(static_cast<uint32_t>(shared));
  };
  consider(last);
  for (const Timeline& held : saved_) consider(held);
  live_.tokens.assign(prompt.begin(), prompt.begin() + live_.sequence.length());
  save(std::move(last));  // after the search, since saving may drop a sequence
  return live_.tokens.size();
}

std::optional<uint32_t> Context::read(std::span<const Token> prompt, std::vector<size_t> boundaries,
                                      const std::function<bool()>& cancelled) {
  boundaries.push_back(prompt.size() - 1);  // for a retry
  // Attention alone can be cut anywhere, and needs no saved states.
  if (!model_.config().is_recurrent()) boundaries.clear();
  std::sort(boundaries.begin(), boundaries.end());
  boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());
  rank_saved(prompt, boundaries);

  for (;;) {
    const size_t start = live_.tokens.size();
    const size_t rows = std::min<size_t>(model_.backend().prefill_rows(), prompt.size() - start);
    std::vector<uint32_t> save_after;
    for (const size_t boundary : boundaries) {
      if (boundary > start && boundary <= start + rows) save_after.push_back(boundary - start);
    }
    if (!read_chunk(prompt.subspan(start, rows), std::move(save_after), cancelled)) return {};
    if (start + rows == prompt.size()) return rows - 1;
    // A GPU would otherwise be handed the whole prompt before a cancellation could be seen.
    model_.backend().finish();
  }
}

bool Context::read_chunk(std::span<const Token> chunk, std::vector<uint32_t> save_after,
                         const std::function<bool()>& cancelled) {
  std::optional<std::vector<Sequence>> states;
  const auto prefill = [&] {
    states = model_.prefill(live_.sequence, chunk, {save_after, cancelled});
  };
  try {
    with_room(prefill);
  } catch (const MemoryError&) {
    if (save_after.empty()) throw;
    save_after.clear();
    prefill();
  }
  if (!states) return false;
  live_.tokens.insert(live_.tokens.end(), chunk.begin(), chunk.end());
  for (Sequence& state : *states) {
    const auto end = live_.tokens.begin() + state.length();
    save({{live_.tokens.begin(), end}, std::move(state)});
  }
  return true;
}

void Context::append(Token token) {
  with_room([&] { model_.decode(live_.sequence, {&token, 1}); });
  live_.tokens.push_back(token);
}

void Context::with_room(const std::function<void()>& work) {
  for (;;) {
    try {
      return work();
    } catch (const MemoryError&) {
      const bool emptied = live_.sequence.length() != live_.tokens.size();
      if (emptied) live_ = {};
      if (emptied || saved_.empty()) throw;
      drop_one();
    }
  }
}

void Context::clear() {
  live_ = {};
  saved_.clear();
}

// A conversation keeps the states at its present boundaries fresh, and gives up its earlier ones
// before those of other conversations.
void Context::rank_saved(std::span<const Token> prompt, std::span<const size_t> boundaries) {
  const auto at_boundary = [&](const Timeline& held) {
    return std::binary_search(boundaries.begin(), boundaries.end(), held.tokens.size());
  };
  for (Timeline& held : saved_) {
    if (is_prefix(held.tokens, prompt)) held.passed = !at_boundary(held);
  }
  std::stable_partition(saved_.begin(), saved_.end(), [&](const Timeline& held) {
    return !at_boundary(held) || !is_prefix(held.tokens, prompt);
  });
}

void Context::save(Timeline timeline) {
  if (timeline.tokens.empty()) return;
  const bool recurrent = model_.config().is_recurrent();
  std::erase_if(saved_, [&](const Timeline& held) {
    return recurrent ? held.tokens == timeline.tokens : is_prefix(held.tokens, timeline.tokens);
  });
  if (saved_.size() == kMaxSaved) drop_one();
  saved_.push_back(std::move(timeline));
}

void Context::drop_one() {
  const auto passed =
      std::find_if(saved_.begin(), saved_.end(), [](const Timeline& held) { return held.passed; });
  saved_.erase(passed == saved_.end() ? saved_.begin() : passed);
}

}  // namespace tokspur
