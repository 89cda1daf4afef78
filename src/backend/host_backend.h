// The memory operations of a back end that computes in the host's own memory.
#pragma once

#include "backend/backend.h"

namespace tokspur {

class HostBackend : public Backend {
 public:
  explicit HostBackend(Ledger& ledger) : ledger_(ledger) {}

  // Pages become resident when first written, and return to the system with the buffer.
  std::unique_ptr<Buffer> allocate(size_t bytes, Use use) final;
  void upload(Slice to, const void* from) final;
  void download(void* to, Slice from) final;
  void copy(Slice to, Slice from) final;
  void finish() final {}

 private:
  Ledger& ledger_;
};

}  // namespace tokspur
