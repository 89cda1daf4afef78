#include "model/sequence.h"

#include <algorithm>

#include "backend/layers.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {

void Sequence::truncate(uint32_t length) {
  if (length == 0) state_.reset();
  TOKSPUR_ASSERT(length == length_ || (length < length_ && state_ == nullptr));
  unread_.resize(unread_.size() - std::min<size_t>(unread_.size(), length_ - length));
  draft_start_ = std::min(draft_start_, length);
  length_ = length;
  if (pages_.size() > divide_up(length, kPageTokens)) pages_.resize(divide_up(length, kPageTokens));
}

std::vector<Slice> Sequence::state_parts() const {
  if (state_ == nullptr) return {};
  return {state_->all().part(0, own_bytes_.state)};
}

std::vector<Slice> Sequence::draft_parts(size_t page) const {
  const auto rest = [](Slice all, size_t own) { return all.part(own, all.bytes - own); };
  const size_t end = std::min<size_t>((page + 1) * kPageTokens, length_);
  std::vector<Slice> parts = {rest(pages_[page]->all(), own_bytes_.page)};
  if (parts.front().bytes == 0 || page * kPageTokens < draft_start_ ||
      end + unread_.size() > length_) {
    return {};
  }
  if (end == length_ && state_ != nullptr && state_->all().bytes > own_bytes_.state) {
    parts.push_back(rest(state_->all(), own_bytes_.state));
  }
  return parts;
}

void Sequence::lose_draft(size_t page) {
  draft_start_ = std::min<size_t>((page + 1) * kPageTokens, length_);
}

}  // namespace tokspur
