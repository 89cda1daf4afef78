// Keeps a mapped file that shrinks, or whose disk goes away, from ending the process with SIGBUS.
#pragma once

#include <cstddef>
#include <span>

namespace tokspur {

// While it lives, a page of the mapping that cannot be read gives zeros, as do all later ones.
class MappingGuard {
 public:
  struct Slot;

  explicit MappingGuard(std::span<std::byte> mapping);
  ~MappingGuard();
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;

  // Whether that has happened.
  bool has_faulted() const;

 private:
  Slot& slot_;
};

}  // namespace tokspur
