#include "speculation/lookup/copy_cursor.h"

#include <algorithm>

namespace tokspur {
namespace {

// All in bytes.
constexpr uint32_t kCopy = 24;          // a match of this weight is taken for a copy
constexpr uint32_t kLongestSkip = 512;  // of the source, by an edit; the index finds longer ones
constexpr size_t kLongestInsertion = 1024;
constexpr size_t kShortChange = 48;

uint32_t resumption_bonus(size_t since_break) { return since_break <= kShortChange ? 12 : 4; }

// An inserted line often starts with the indentation of the one that it pushes down.
uint32_t before_indentation(std::string_view text, uint32_t end) {
  constexpr uint32_t kDeepest = 64;
  uint32_t start = end;
  while (end - start < kDeepest && (text[start - 1] == ' ' || text[start - 1] == '\t')) --start;
  return text[start - 1] == '\n' ? start : end;
}

}  // namespace

uint32_t CopyCursor::weight() const {
  return match_.length + (resumes_ ? resumption_bonus(since_break_) : 0);
}

void CopyCursor::add(const TextIndex& index, std::string_view bytes) {
  if (bytes.empty()) return;
  if (tail_.size() > size_t{2} * TextIndex::kLongestCompared) {
    tail_.erase(0, tail_.size() - TextIndex::kLongestCompared);
  }
  tail_ += bytes;

  if (match_.length > 0 && index.text().substr(match_.end).starts_with(bytes)) {
    match_.end += bytes.size();
    match_.length += bytes.size();
    if (match_.length >= 2 * kCopy) return;  // what was the longest match still is
  } else {
    if (weight() >= kCopy) {
      broke_at_ = before_indentation(index.text(), match_.end);
      since_break_ = 0;
    }
    match_ = {};
    resumes_ = false;
  }
  since_break_ += bytes.size();

  const TextMatch nearby = nearby_match(index);
  if (nearby.length > 0 && nearby.length + resumption_bonus(since_break_) >= weight()) {
    match_ = nearby;
    resumes_ = true;
  }
  const TextMatch longest = index.longest(tail_);
  if (longest.length > weight()) {
    match_ = longest;
    resumes_ = false;
  }
}

// The longest match shortly after the break; of equal ones, the first.
TextMatch CopyCursor::nearby_match(const TextIndex& index) const {
  TextMatch best;
  if (broke_at_ == 0 || since_break_ > kLongestInsertion) return best;
  const size_t limit = std::min<size_t>(broke_at_ + kLongestSkip, index.text().size());
  for (uint32_t end = broke_at_; end < limit; ++end) {
    const uint32_t length = index.match_length(tail_, end);
    if (length > best.length) best = {end, length};
  }
  return best;
}

}  // namespace tokspur
