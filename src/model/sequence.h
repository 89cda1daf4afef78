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

  // For accounting: KV pages of kPageTokens positions, and the state of all recurrent layers.
  const std::vector<std::shared_ptr<const Buffer>>& pages() const { return pages_; }
  const std::shared_ptr<const Buffer>& recurrent_state() const { return state_; }  // may be null

 private:
  friend class Model;

  uint32_t length_ = 0;
  std::vector<std::shared_ptr<const Buffer>> pages_;
  std::shared_ptr<const Buffer> state_;
};

}  // namespace tokspur
