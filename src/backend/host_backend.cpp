#include "backend/host_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

class HostBuffer final : public Buffer {
 public:
  HostBuffer(Slice mapping, Ledger::Grant grant) : Buffer(mapping), grant_(std::move(grant)) {}
  ~HostBuffer() override { munmap(all().address, std::max<size_t>(all().bytes, 1)); }

 private:
  Ledger::Grant grant_;
};

}  // namespace

std::unique_ptr<Buffer> HostBackend::allocate(size_t bytes, Use use) {
  Ledger::Grant grant = ledger_.grant(use, bytes);
  void* address = mmap(nullptr, std::max<size_t>(bytes, 1), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    throw MemoryError(
        formatted("the system refused {} for {}", formatted_bytes(bytes), name_of(use)));
  }
  return std::make_unique<HostBuffer>(Slice{static_cast<std::byte*>(address), bytes},
                                      std::move(grant));
}

void HostBackend::upload(Slice to, const void* from) { std::memcpy(to.address, from, to.bytes); }

void HostBackend::download(void* to, Slice from) { std::memcpy(to, from.address, from.bytes); }

void HostBackend::copy(Slice to, Slice from) {
  TOKSPUR_ASSERT(to.bytes == from.bytes);
  std::memcpy(to.address, from.address, to.bytes);
}

}  // namespace tokspur
