// Beyond its last token, a sequence's last page holds whatever was written there before: the keys
// and values of another branch, such as a side request's. They must not reach the disk.
#pragma once

#include <memory>
#include <span>

#include "model/model.h"

namespace tokspur {

// It takes its memory at once, since pages are also written back when none is left.
class PageCleaner {
 public:
  PageCleaner(Model& model, PartOwner owner);

  // The owner's `page` with zeros after its first `tokens` positions, valid until the next call.
  Slice cleaned(Slice page, uint32_t tokens);

 private:
  Backend& backend_;
  std::vector<const Attention*> layers_;
  std::unique_ptr<Buffer> copy_;
  std::unique_ptr<Buffer> zeros_;  // projected rows, from which keys and values of zero follow
};

}  // namespace tokspur
