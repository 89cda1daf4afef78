#include "model/sequence.h"

#include "backend/layers.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {

void Sequence::truncate(uint32_t length) {
  if (length == 0) state_.reset();
  TOKSPUR_ASSERT(length == length_ || (length < length_ && state_ == nullptr));
  length_ = length;
  if (pages_.size() > divide_up(length, kPageTokens)) pages_.resize(divide_up(length, kPageTokens));
}

std::vector<Slice> Sequence::state_parts() const {
  if (state_ == nullptr) return {};
  return {state_->all()};
}

}  // namespace tokspur
