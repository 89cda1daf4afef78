// What a model remembers of the tokens that it has read.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/buffer.h"
#include "base/token.h"

namespace tokspur {

// A value: copy it to save it or to fork it, and assign to restore it. Copies share their buffers,
// and a shared buffer is never rewritten: the next pass first takes its own copy of the recurrent
// state and of a partly filled last page. A default Sequence is empty. All copies belong to the
// back end's thread, and must not outlive the back end.
class Sequence {
 public:
  uint32_t length() const { return length_; }

  // Keeps the first `length` tokens. A recurrent model's sequence can keep only all or none.
  void truncate(uint32_t length);

  // Its bytes, for storing it. Page i holds the positions from i * kPageTokens on.
  Slice page(size_t index) const { return pages_[index]->all().part(0, own_bytes_.page); }
  // What belongs to this length alone: the recurrent state, if the model has one.
  std::vector<Slice> state_parts() const;

  // The draft's bytes of a page and, with the last page, of the state. None without a draft, or if
  // it has not read all of the page's tokens.
  std::vector<Slice> draft_parts(size_t page) const;
  // For when those could not be filled: the draft will see only the positions after this page.
  void lose_draft(size_t page);

 private:
  friend class Model;

  struct Bytes {
    size_t page = 0;
    size_t state = 0;
  };

  uint32_t length_ = 0;
  std::vector<std::shared_ptr<const Buffer>> pages_;  // of kPageTokens positions
  std::shared_ptr<const Buffer> state_;               // of all recurrent layers, or null
  Bytes own_bytes_;  // the model's, at the start of each buffer; the rest is its draft's

  // The draft remembers the positions from here on, but for the last few tokens.
  uint32_t draft_start_ = 0;
  std::vector<Token> unread_;
};

}  // namespace tokspur
