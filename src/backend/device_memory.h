// Where a back end keeps its data: the host's memory, or a GPU's.
#pragma once

#include <cstddef>
#include <memory>

#include "backend/buffer.h"
#include "memory/ledger.h"

namespace tokspur {

// These calls and the operators take effect in the order in which they are made, but may return
// before they have run: download() and finish() wait, and report a failed device.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  // Zeroed, and aligned to 64 bytes. Throws MemoryError if the ledger refuses.
  virtual std::unique_ptr<Buffer> allocate(size_t bytes, Use use) = 0;
  virtual void upload(Slice to, const void* from) = 0;
  virtual void download(void* to, Slice from) = 0;
  virtual void copy(Slice to, Slice from) = 0;
  virtual void finish() = 0;
};

}  // namespace tokspur
