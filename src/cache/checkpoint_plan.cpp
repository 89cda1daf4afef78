#include "cache/checkpoint_plan.h"

#include <algorithm>

namespace tokspur {
namespace {

// Agents edit the end of a history far more often than its middle.
constexpr size_t kLatestMarks = 4;

// Saving at the first mark that is out of reach gives the fewest states.
std::vector<Checkpoint> spaced_saves(std::span<const Checkpoint> marks, const Reading& reading,
                                     size_t reach) {
  std::vector<Checkpoint> saves;
  size_t last = reading.start;
  size_t pass_end = reading.start + reading.pass_rows;
  const auto save = [&](Checkpoint mark) {
    saves.push_back(mark);
    last = mark.position;
  };
  const auto save_intervals_before = [&](size_t position) {
    for (; pass_end + kAllowance < position; pass_end += reading.pass_rows) {
      if (pass_end >= last + std::max(kInterval, reach)) save({pass_end, CheckpointKind::interval});
    }
  };
  for (size_t i = 0; i < marks.size(); ++i) {
    save_intervals_before(marks[i].position);
    const size_t allowed = i + kLatestMarks < marks.size() ? reach : kAllowance;
    const size_t distance = marks[i].position - last;
    if (distance > (marks[i].place >= CheckpointKind::reply ? 0 : allowed)) save(marks[i]);
  }
  save_intervals_before(reading.end);
  return saves;
}

}  // namespace

std::vector<Checkpoint> plan_checkpoints(std::span<const Checkpoint> marks,
                                         const Reading& reading) {
  std::vector<Checkpoint> ahead;
  for (const Checkpoint& mark : marks) {
    if (mark.position > reading.start && mark.position <= reading.end) ahead.push_back(mark);
  }
  std::sort(ahead.begin(), ahead.end(), [](const Checkpoint& a, const Checkpoint& b) {
    return a.position != b.position ? a.position < b.position : a.place > b.place;
  });
  for (size_t reach = kAllowance;; reach += reach / 2) {
    std::vector<Checkpoint> saves = spaced_saves(ahead, reading, reach);
    if (saves.size() <= reading.most_checkpoints || reach > reading.end) return saves;
  }
}

}  // namespace tokspur
