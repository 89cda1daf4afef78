// The addresses of a pass's KV pages, in the device's memory.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "backend/pass.h"
#include "backend/scratch.h"

namespace tokspur {

// All layers of a pass, and most steps, ask for the same list, so it is uploaded only when it
// changes. Two are kept, since a model and its draft take turns.
class PageTables {
 public:
  explicit PageTables(DeviceMemory& memory)
      : memory_(memory), tables_{{{Scratch(memory)}, {Scratch(memory)}}} {}

  // Lists the pages of one segment after another.
  const void* of(const Pass& pass);
  // After a device failure, which may have lost their upload.
  void forget();

 private:
  struct Table {
    Scratch scratch;
    std::vector<const std::byte*> pages;
    Slice uploaded;
  };

  DeviceMemory& memory_;
  std::array<Table, 2> tables_;
  size_t latest_ = 0;
  std::vector<const std::byte*> wanted_;
};

}  // namespace tokspur
