#include "memory/ledger.h"

#include <utility>

#include "base/error.h"
#include "base/format.h"

namespace tokspur {

std::string_view name_of(Use use) {
  constexpr std::array<std::string_view, kUseCount> kNames = {"weights", "KV pages",
                                                              "recurrent state", "scratch"};
  return kNames[static_cast<size_t>(use)];
}

Ledger::Grant::Grant(Grant&& other) noexcept { *this = std::move(other); }

Ledger::Grant& Ledger::Grant::operator=(Grant&& other) noexcept {
  std::swap(ledger_, other.ledger_);
  std::swap(use_, other.use_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Ledger::Grant::~Grant() {
  if (ledger_ == nullptr) return;
  const std::lock_guard lock(ledger_->mutex_);
  ledger_->used_[static_cast<size_t>(use_)] -= bytes_;
  ledger_->total_ -= bytes_;
}

Ledger::Grant Ledger::grant(Use use, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (total_ > ceiling_ || bytes > ceiling_ - total_) {
    throw MemoryError(formatted("no room for {} of {}: {} of the {} memory ceiling is in use",
                                formatted_bytes(bytes), name_of(use), formatted_bytes(total_),
                                formatted_bytes(ceiling_)));
  }
  used_[static_cast<size_t>(use)] += bytes;
  total_ += bytes;
  return {this, use, bytes};
}

void Ledger::set_ceiling(uint64_t ceiling) {
  const std::lock_guard lock(mutex_);
  ceiling_ = ceiling;
}

uint64_t Ledger::ceiling() const {
  const std::lock_guard lock(mutex_);
  return ceiling_;
}

uint64_t Ledger::used() const {
  const std::lock_guard lock(mutex_);
  return total_;
}

uint64_t Ledger::used(Use use) const {
  const std::lock_guard lock(mutex_);
  return used_[static_cast<size_t>(use)];
}

}  // namespace tokspur
