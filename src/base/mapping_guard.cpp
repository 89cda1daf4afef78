#include "base/mapping_guard.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>

namespace tokspur {

// The signal handler walks the slots without a lock, so they are reused and never freed.
struct MappingGuard::Slot {
  std::atomic<bool> taken = true;
  std::atomic<std::byte*> start = nullptr;  // null while there is no mapping
  std::atomic<size_t> size = 0;
  std::atomic<bool> faulted = false;
  Slot* next = nullptr;
};

namespace {

struct GuardedMappings {
  std::atomic<MappingGuard::Slot*> first = nullptr;
  size_t page_bytes = 0;
  struct sigaction earlier_action = {};
};

constinit GuardedMappings guarded_mappings;

void replace_lost_pages(int number, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (MappingGuard::Slot* slot = guarded_mappings.first; slot != nullptr; slot = slot->next) {
    std::byte* start = slot->start;
    const size_t size = slot->size;
    const size_t offset = address - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= size || slot->start != start) continue;
    slot->faulted = true;
    const size_t page = offset - offset % guarded_mappings.page_bytes;
    if (mmap(start + page, size - page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) != MAP_FAILED) {
      return;  // the read is tried again
    }
  }
  sigaction(number, &guarded_mappings.earlier_action, nullptr);
  raise(number);
}

MappingGuard::Slot& take_guard_slot() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (guarded_mappings.first == nullptr) {
    guarded_mappings.page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    struct sigaction action = {};
    action.sa_sigaction = replace_lost_pages;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &guarded_mappings.earlier_action);
  }
  for (MappingGuard::Slot* slot = guarded_mappings.first; slot != nullptr; slot = slot->next) {
    if (!slot->taken.exchange(true)) return *slot;
  }
  guarded_mappings.first = new MappingGuard::Slot{.next = guarded_mappings.first};
  return *guarded_mappings.first;
}

}  // namespace

MappingGuard::MappingGuard(std::span<std::byte> mapping) : slot_(take_guard_slot()) {
  slot_.faulted = false;
  slot_.size = mapping.size();
  slot_.start = mapping.data();
}

MappingGuard::~MappingGuard() {
  slot_.start = nullptr;
  slot_.taken = false;
}

bool MappingGuard::has_faulted() const { return slot_.faulted; }

}  // namespace tokspur
