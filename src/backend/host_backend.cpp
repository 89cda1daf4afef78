#include "backend/host_backend.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

class HostBuffer final : public Buffer {
 public:
  HostBuffer(Slice mapping, Ledger::Grant grant) : Buffer(mapping), grant_(std::move(grant)) {}
  // Unmapping splits a mapping in two, which Linux refuses once a process has some 65,000.
  ~HostBuffer() override {
    const size_t bytes = std::max<size_t>(all().bytes, 1);
    if (munmap(all().address, bytes) != 0) madvise(all().address, bytes, MADV_DONTNEED);
  }

 private:
  Ledger::Grant grant_;
};

// Null if the system refuses.
std::byte* map_zeros(size_t bytes) {
  void* address = mmap(nullptr, std::max<size_t>(bytes, 1), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address == MAP_FAILED ? nullptr : static_cast<std::byte*>(address);
}

}  // namespace

HostBackend::~HostBackend() {
  if (reserved_.bytes > 0) munmap(reserved_.address, reserved_.bytes);
}

// Memory streams faster from huge pages, but most buffers are too small to fill one. So they are
// cut one after another from a larger mapping, and each still unmaps its own part.
std::byte* HostBackend::take_reserved(size_t bytes) {
  const size_t taken = round_up(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE)));
  if (reserved_.bytes < taken) {
    const size_t size = round_up(taken, size_t{64} << 20);
    std::byte* address = map_zeros(size);
    if (address == nullptr) return nullptr;
#ifdef MADV_HUGEPAGE
    madvise(address, size, MADV_HUGEPAGE);
#endif
    if (reserved_.bytes > 0) munmap(reserved_.address, reserved_.bytes);
    reserved_ = {address, size};
  }
  return std::exchange(reserved_, reserved_.part(taken, reserved_.bytes - taken)).address;
}

std::unique_ptr<Buffer> HostBackend::allocate(size_t bytes, Use use) {
  constexpr size_t kLargeBytes = 256 << 10;
  Ledger::Grant grant = ledger_.grant(use, bytes);
  std::byte* address = bytes < kLargeBytes ? map_zeros(bytes) : take_reserved(bytes);
  if (address == nullptr) {
    throw MemoryError(
        formatted("the system refused {} for {}", formatted_bytes(bytes), name_of(use)));
  }
  return std::make_unique<HostBuffer>(Slice{address, bytes}, std::move(grant));
}

void HostBackend::upload(Slice to, const void* from) { std::memcpy(to.address, from, to.bytes); }

void HostBackend::download(void* to, Slice from) { std::memcpy(to, from.address, from.bytes); }

void HostBackend::copy(Slice to, Slice from) {
  TOKSPUR_ASSERT(to.bytes == from.bytes);
  std::memcpy(to.address, from.address, to.bytes);
}

}  // namespace tokspur
