#include "backend/gpu/page_tables.h"

#include <bit>

#include "base/error.h"

namespace tokspur {

const void* PageTables::of(const Pass& pass) {
  wanted_.clear();
  for (const PassSegment& segment : pass.segments) {
    TOKSPUR_ASSERT(segment.pages.size() * kPageTokens >= size_t{segment.position} + segment.rows);
    for (const Slice& page : segment.pages) wanted_.push_back(page.address);
  }
  if (tables_[latest_].pages == wanted_) return tables_[latest_].uploaded.address;

  latest_ ^= 1;
  Table& table = tables_[latest_];
  if (table.pages != wanted_) {
    table.pages.clear();
    table.uploaded = table.scratch.reserve(sizeof(std::byte*) * std::bit_ceil(wanted_.size()))
                         .part(0, sizeof(std::byte*) * wanted_.size());
    memory_.upload(table.uploaded, static_cast<const void*>(wanted_.data()));
    table.pages = wanted_;
  }
  return table.uploaded.address;
}

void PageTables::forget() {
  for (Table& table : tables_) table.pages.clear();
}

}  // namespace tokspur
