#include "model/sequence.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {

using PartKind = SequencePart::Kind;

void Sequence::truncate(uint32_t length) {
  if (length == 0) *this = {};
  TOKSPUR_ASSERT(length <= length_);
  for (const SequencePart& part : parts_)
    TOKSPUR_ASSERT(length == length_ || part.kind == PartKind::kv);
  unread_.resize(unread_.size() - std::min<size_t>(unread_.size(), length_ - length));
  resize(length);
}

// Pages beyond the length held rows that were never committed.
void Sequence::resize(uint32_t length) {
  length_ = length;
  for (SequencePart& part : parts_) {
    if (part.kind != PartKind::kv) continue;
    part.start = std::min(part.start, length);
    part.buffers.resize(std::min<size_t>(part.buffers.size(), divide_up(length, kPageTokens)));
  }
}

const SequencePart* Sequence::find(PartOwner owner, PartKind kind) const {
  for (const SequencePart& part : parts_) {
    if (part.owner == owner && part.kind == kind) return &part;
  }
  return nullptr;
}

Slice Sequence::page(size_t index) const {
  const SequencePart* kv = find(PartOwner::model, PartKind::kv);
  return kv != nullptr ? kv->buffers[index]->all() : Slice();
}

Slice Sequence::state(PartOwner owner) const {
  const SequencePart* part = find(owner, PartKind::recurrent);
  return part != nullptr && !part->buffers.empty() ? part->buffers.front()->all() : Slice();
}

// Stored entries have a state, if only of no bytes, wherever the model or its draft has one.
std::vector<Slice> Sequence::state_parts() const {
  if (state(PartOwner::model).bytes + state(PartOwner::draft).bytes == 0) return {};
  return {state(PartOwner::model)};
}

std::vector<Slice> Sequence::draft_parts(size_t page) const {
  const SequencePart* kv = find(PartOwner::draft, PartKind::kv);
  const size_t end = std::min<size_t>((page + 1) * kPageTokens, length_);
  if (kv == nullptr || page * kPageTokens < kv->start || end > length_for(PartOwner::draft)) {
    return {};
  }
  std::vector<Slice> parts = {kv->buffers[page]->all()};
  if (end == length_ && state(PartOwner::draft).bytes > 0) parts.push_back(state(PartOwner::draft));
  return parts;
}

void Sequence::lose_draft(size_t page) {
  for (SequencePart& part : parts_) {
    if (part.owner == PartOwner::draft && part.kind == PartKind::kv) {
      part.start = std::min<size_t>((page + 1) * kPageTokens, length_);
    }
  }
}

uint32_t Sequence::length_for(PartOwner owner) const {
  return length_ - (owner == PartOwner::draft ? unread_.size() : 0);
}

PassSegment Sequence::segment(PartOwner owner, uint32_t rows) const {
  PassSegment segment{.rows = rows, .position = length_for(owner), .state = state(owner)};
  if (const SequencePart* kv = find(owner, PartKind::kv)) {
    segment.start = kv->start;
    segment.pages.reserve(kv->buffers.size());
    for (const auto& page : kv->buffers) segment.pages.push_back(page->all());
  }
  return segment;
}

void SequenceAllocator::add_part(PartOwner owner, PartKind kind, size_t bytes) {
  if (bytes > 0) empty_parts_.push_back({owner, kind, bytes});
}

size_t SequenceAllocator::bytes(PartKind kind) const {
  size_t total = 0;
  for (const SequencePart& part : empty_parts_) total += part.kind == kind ? part.bytes : 0;
  return total;
}

void SequenceAllocator::own(Sequence& sequence, PartOwner owner, uint32_t rows) {
  if (sequence.parts_.empty()) sequence.parts_ = empty_parts_;
  for (SequencePart& part : sequence.parts_) {
    if (part.owner != owner) continue;
    if (part.kind == PartKind::kv) {
      own_buffers(part, sequence.length_for(owner) / kPageTokens,
                  divide_up(sequence.length_ + rows, kPageTokens));
    } else {
      own_buffers(part, 0, 1);
    }
  }
}

void SequenceAllocator::own_states(Sequence& sequence) {
  for (SequencePart& part : sequence.parts_) {
    if (part.kind == PartKind::recurrent) own_buffers(part, 0, 1);
  }
}

Sequence SequenceAllocator::blank(const Sequence& other, uint32_t shared, uint32_t length) {
  Sequence blank;
  blank.parts_ = other.parts_.empty() ? empty_parts_ : other.parts_;
  blank.resize(std::min(length, shared * kPageTokens));
  blank.length_ = length;
  for (SequencePart& part : blank.parts_) {
    if (part.kind == PartKind::recurrent) part.buffers.clear();
    own_buffers(part, part.buffers.size(),
                part.kind == PartKind::kv ? divide_up(length, kPageTokens) : 1);
  }
  return blank;
}

// A shared buffer gives way to a copy, and a missing one to zeros.
void SequenceAllocator::own_buffers(SequencePart& part, size_t first, size_t end) {
  const Use use = part.kind == PartKind::kv ? Use::kv_pages : Use::recurrent_state;
  for (size_t i = first; i < end; ++i) {
    if (i == part.buffers.size()) {
      part.buffers.push_back(memory_.allocate(part.bytes, use));
    } else if (part.buffers[i].use_count() > 1) {
      std::unique_ptr<Buffer> own = memory_.allocate(part.bytes, use);
      memory_.copy(own->all(), part.buffers[i]->all());
      part.buffers[i] = std::move(own);
    }
  }
}

}  // namespace tokspur
