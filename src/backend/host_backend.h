// The memory operations of a back end that computes in the host's own memory.
#pragma once

#include "backend/backend.h"

namespace tokspur {

class HostBackend : public Backend {
 public:
  explicit HostBackend(Ledger& ledger) : ledger_(ledger) {}
  ~HostBackend() override;

  // Pages become resident when first written, and return to the system with the buffer.
  std::unique_ptr<Buffer> allocate(size_t bytes, Use use) final;
  void upload(Slice to, const void* from) final;
  void download(void* to, Slice from) final;
  void copy(Slice to, Slice from) final;
  void finish() final {}

 private:
  std::byte* take_reserved(size_t bytes);

  Ledger& ledger_;
  Slice reserved_;  // address space that no buffer has yet
};

}  // namespace tokspur
