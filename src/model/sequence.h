// What a model remembers of the tokens that it has read.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/device_memory.h"
#include "backend/pass.h"
#include "base/token.h"

namespace tokspur {

enum class PartOwner : uint8_t { model, draft };

// One kind of memory that a sequence holds, for all of one owner's layers.
struct SequencePart {
  enum class Kind : uint8_t {
    kv,         // a page for every kPageTokens positions
    recurrent,  // one state, which belongs to the sequence's length alone
  };

  PartOwner owner = PartOwner::model;
  Kind kind = Kind::kv;
  size_t bytes = 0;    // of each buffer
  uint32_t start = 0;  // keys and values are known from this position on
  std::vector<std::shared_ptr<const Buffer>> buffers;
};

// A value: copy it to save it or to fork it, and assign to restore it. Copies share their buffers,
// and a shared buffer is never rewritten: the next pass first takes its own copy of the recurrent
// state and of a partly filled last page. A default Sequence is empty. All copies belong to the
// back end's thread, and must not outlive the back end.
class Sequence {
 public:
  uint32_t length() const { return length_; }

  // Keeps the first `length` tokens. One that has a recurrent state can keep only all or none.
  void truncate(uint32_t length);

  // The model's bytes, for storing it. Page i holds the positions from i * kPageTokens on.
  Slice page(size_t index) const;
  // What belongs to this length alone: the recurrent state, if the model has one.
  std::vector<Slice> state_parts() const;

  // The draft's bytes of a page and, with the last page, of its state. None without a draft, or if
  // it has not read all of the page's tokens.
  std::vector<Slice> draft_parts(size_t page) const;
  // For when those could not be filled: the draft will see only the positions after this page.
  void lose_draft(size_t page);

 private:
  friend class Model;
  friend class SequenceAllocator;

  // How many tokens the owner's parts have read.
  uint32_t length_for(PartOwner owner) const;
  // The owner's memory, for rows that follow those tokens.
  PassSegment segment(PartOwner owner, uint32_t rows) const;
  Slice state(PartOwner owner) const;  // empty if there is none
  const SequencePart* find(PartOwner owner, SequencePart::Kind kind) const;
  void resize(uint32_t length);

  uint32_t length_ = 0;
  std::vector<SequencePart> parts_;
  std::vector<Token> unread_;  // the last tokens, if the draft has yet to read them
};

// Gives sequences their buffers. After a MemoryError, a sequence holds the same tokens as before.
class SequenceAllocator {
 public:
  explicit SequenceAllocator(DeviceMemory& memory) : memory_(memory) {}

  // From now on, each sequence has such a part, unless it takes no bytes.
  void add_part(PartOwner owner, SequencePart::Kind kind, size_t bytes);
  // Of a page, or of a state, over all parts.
  size_t bytes(SequencePart::Kind kind) const;

  // Leaves the owner's parts sharing nothing that a pass of `rows` more rows would write.
  void own(Sequence& sequence, PartOwner owner, uint32_t rows);
  // The same for the states alone, of all owners.
  void own_states(Sequence& sequence);
  // A sequence of `length` tokens that shares the first `shared` pages of another, as far as it
  // reaches. Its other pages and its states are zeros.
  Sequence blank(const Sequence& other, uint32_t shared, uint32_t length);

 private:
  void own_buffers(SequencePart& part, size_t first, size_t end);

  DeviceMemory& memory_;
  std::vector<SequencePart> empty_parts_;
};

}  // namespace tokspur
