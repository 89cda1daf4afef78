// The one account of large allocations. Whoever allocates asks here first and holds the grant.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <mutex>
#include <string_view>

namespace tokspur {

enum class Use : uint8_t { weights, kv_pages, recurrent_state, scratch };
inline constexpr size_t kUseCount = 4;

std::string_view name_of(Use use);

// Safe to use from any thread. It must outlive its grants.
class Ledger {
 public:
  // Bytes that count against the ceiling until it is destroyed.
  class Grant {
   public:
    Grant() = default;
    Grant(Grant&& other) noexcept;
    Grant& operator=(Grant&& other) noexcept;
    ~Grant();

   private:
    friend class Ledger;
    Grant(Ledger* ledger, Use use, uint64_t bytes) : ledger_(ledger), use_(use), bytes_(bytes) {}

    Ledger* ledger_ = nullptr;
    Use use_ = Use::scratch;
    uint64_t bytes_ = 0;
  };

  explicit Ledger(uint64_t ceiling = std::numeric_limits<uint64_t>::max()) : ceiling_(ceiling) {}

  // Throws MemoryError if the total would pass the ceiling.
  [[nodiscard]] Grant grant(Use use, uint64_t bytes);

  void set_ceiling(uint64_t ceiling);
  uint64_t ceiling() const;
  uint64_t used() const;
  uint64_t used(Use use) const;

 private:
  mutable std::mutex mutex_;
  uint64_t ceiling_;
  uint64_t total_ = 0;
  std::array<uint64_t, kUseCount> used_{};
};

}  // namespace tokspur
