#include "cache/disk/page_cleaner.h"

#include <algorithm>
#include <variant>

namespace tokspur {
namespace {

constexpr uint32_t kZeroRows = 8;

}  // namespace

PageCleaner::PageCleaner(Model& model, PartOwner owner) : backend_(model.backend()) {
  size_t page_bytes = 0;
  size_t width = 0;
  for (const Layer& layer : model.layers(owner)) {
    const Attention* attention = std::get_if<Attention>(&layer.mixer);
    if (attention == nullptr) continue;
    layers_.push_back(attention);
    page_bytes += backend_.page_bytes(attention->shape);
    width = std::max<size_t>(width, attention->shape.projected_width());
  }
  if (layers_.empty()) return;
  copy_ = backend_.allocate(page_bytes, Use::scratch);
  zeros_ = backend_.allocate(sizeof(float) * kZeroRows * width, Use::scratch);
}

// Only the back end knows where a position's bytes lie in a page, so it writes the zeros.
Slice PageCleaner::cleaned(Slice page, uint32_t tokens) {
  if (tokens == kPageTokens || layers_.empty()) return page;
  backend_.copy(copy_->all(), page);
  for (uint32_t position = tokens; position < kPageTokens; position += kZeroRows) {
    const uint32_t rows = std::min(kZeroRows, kPageTokens - position);
    const Pass pass = {Phase::decode,
                       {{.rows = rows, .pages = {copy_->all()}, .position = position}}};
    for (const Attention* layer : layers_) {
      backend_.write_kv(*layer, {zeros_->all().as<float>(), rows, layer->shape.projected_width()},
                        pass);
    }
  }
  return copy_->all();
}

}  // namespace tokspur
