// What a model remembers of the tokens that it has read.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/buffer.h"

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
  Slice page(size_t index) const { return pages_[index]->all(); }
  // What belongs to this length alone: the recurrent state, if the model has one.
  std::vector<Slice> state_parts() const;

 private:
  friend class Model;

  uint32_t length_ = 0;
  std::vector<std::shared_ptr<const Buffer>> pages_;  // of kPageTokens positions
  std::shared_ptr<const Buffer> state_;               // of all recurrent layers, or null
};

}  // namespace tokspur
