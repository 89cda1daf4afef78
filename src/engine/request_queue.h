// The order in which waiting turns run. It has no clock and no threads.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "engine/request.h"

namespace tokspur {

// For how long after a turn arrives a main turn may still go ahead of it.
constexpr std::chrono::seconds overtaking_window(RequestKind kind) {
  if (kind == RequestKind::side) return std::chrono::seconds(60);
  return std::chrono::seconds(kind == RequestKind::sub_agent ? 10 : 0);
}

// Each turn is due at the end of its window, and the one that is due first runs first. Nothing that
// arrives after the window can pass it, so none starves.
template <class Turn>
class RequestQueue {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Entry {
    Turn turn;
    Time due;
  };

  void add(Turn turn, RequestKind kind, Time now) {
    const Time due = now + overtaking_window(kind);
    const auto later = std::find_if(entries_.begin(), entries_.end(),
                                    [due](const Entry& other) { return other.due > due; });
    entries_.insert(later, {std::move(turn), due});
  }

  // The queue must not be empty.
  Turn take() {
    Turn turn = std::move(entries_.front().turn);
    entries_.erase(entries_.begin());
    return turn;
  }

  template <class Predicate>
  void drop_if(Predicate unwanted) {
    std::erase_if(entries_, [&](const Entry& entry) { return unwanted(entry.turn); });
  }

  // In the order in which they will run.
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace tokspur
