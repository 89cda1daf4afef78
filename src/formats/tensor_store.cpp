#include "formats/tensor_store.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "formats/placeholder.h"

namespace tokspur {
namespace {

std::string shape_text(const std::vector<uint64_t>& shape) {
  std::string text;
  for (const uint64_t axis : shape) text += (text.empty() ? "" : ", ") + std::to_string(axis);
  return "[" + text + "]";
}

[[noreturn]] void refuse_tensor(const std::string& name, const TensorStore::Entry& entry,
                                const std::string& cause) {
  throw FileError(entry.file->path().string(), formatted("tensor {} {}", quoted_name(name), cause));
}

void require_shape(const std::string& name, const TensorStore::Entry& entry,
                   const std::vector<uint64_t>& shape) {
  // GGUF drops leading axes of length 1.
  const bool dropped = shape[0] == 1 && entry.shape == std::vector(shape.begin() + 1, shape.end());
  if (entry.shape != shape && !dropped) {
    refuse_tensor(name, entry,
                  formatted("has shape {}, where the configuration implies {}",
                            shape_text(entry.shape), shape_text(shape)));
  }
}

TensorType supported_type(const std::string& name, const TensorStore::Entry& entry) {
  if (!entry.type) {
    refuse_tensor(
        name, entry,
        formatted("has the unsupported type {} (supported: F32, F16, BF16, GGUF's Q8_0, "
                  "Q6_K, Q5_K, Q5_1, Q5_0, Q4_K, Q4_1, Q4_0, Q3_K, IQ4_XS, IQ4_NL and IQ3_S, "
                  "and MLX affine)",
                  entry.type_name));
  }
  return *entry.type;
}

// A folder may mix widths and group sizes, so each tensor's are taken from its own shapes.
TensorType affine_type(const std::string& name, const TensorStore::Entry& codes,
                       std::vector<uint64_t> shape) {
  const uint64_t columns = shape.back();
  const uint64_t row_bits = codes.shape.empty() ? 0 : 32 * codes.shape.back();
  if (row_bits == 2 * columns) {
    refuse_tensor(name, codes, "has the unsupported type MLX 2-bit (supported: 3, 4, 5, 6 and 8)");
  }
  using enum TensorType;
  for (const TensorType type : {affine3, affine4, affine5, affine6, affine8}) {
    if (columns % 32 != 0 || row_bits != columns / 4 * storage_block(type).bytes) continue;
    shape.back() = codes.shape.back();
    require_shape(name, codes, shape);
    return type;
  }
  refuse_tensor(name, codes,
                formatted("has shape {}, which is not {} in codes of 3, 4, 5, 6 or 8 bits",
                          shape_text(codes.shape), shape_text(shape)));
}

}  // namespace

const MappedFile& TensorStore::add_file(const std::filesystem::path& path) {
  const MappedFile& file = files_.emplace_back(path);
  refuse_placeholder(file);
  return file;
}

void TensorStore::add(const std::string& name, Entry entry) {
  if (entries_.contains(name)) refuse_tensor(name, entry, "occurs twice");
  entries_.emplace(name, std::move(entry));
}

void TensorStore::add_unreadable(const std::string& name, const std::exception_ptr& error) {
  unreadable_.emplace(name, error);
}

void TensorStore::require_unchanged() const {
  for (const MappedFile& file : files_) file.require_unchanged();
}

bool TensorStore::contains(const std::string& name) const {
  if (const auto found = unreadable_.find(name); found != unreadable_.end()) {
    std::rethrow_exception(found->second);
  }
  return entries_.contains(name);
}

const TensorStore::Entry& TensorStore::at(const std::string& name) const {
  if (!contains(name)) {
    throw FileError(path_.string(), formatted("tensor {} is missing", quoted_name(name)));
  }
  return entries_.at(name);
}

Tensor TensorStore::matrix(const std::string& name, uint32_t rows, uint32_t columns) const {
  return shaped(name, {rows, columns});
}

Tensor TensorStore::stack(const std::string& name, uint32_t count, uint32_t rows,
                          uint32_t columns) const {
  if (uint64_t{count} * rows > std::numeric_limits<uint32_t>::max()) {
    refuse_tensor(name, at(name), "would have more rows than are supported");
  }
  return shaped(name, {count, rows, columns});
}

Tensor TensorStore::shaped(const std::string& name, const std::vector<uint64_t>& shape) const {
  const Entry& entry = at(name);
  Tensor tensor = {.name = name,
                   .rows = static_cast<uint32_t>(shape[0] * (shape.size() == 3 ? shape[1] : 1)),
                   .columns = static_cast<uint32_t>(shape.back()),
                   .data = entry.data};
  const std::string module = name.substr(0, name.rfind('.'));
  if (!contains(module + ".scales")) {
    tensor.type = supported_type(name, entry);
    require_shape(name, entry, shape);
  } else if (entry.type_name == "U32" && contains(module + ".biases")) {
    tensor.type = affine_type(name, entry, shape);
    find_factors(module, shape, tensor);
  } else {
    refuse_tensor(name, entry,
                  "is quantised in an unsupported way: only MLX's affine mode is read");
  }
  return tensor;
}

void TensorStore::find_factors(const std::string& module, std::vector<uint64_t> shape,
                               Tensor& tensor) const {
  const std::string& name = tensor.name;
  const uint64_t columns = tensor.columns;
  const Entry& scales = at(module + ".scales");
  const uint64_t groups = scales.shape.empty() ? 0 : scales.shape.back();
  const uint64_t group = groups == 0 || columns % groups != 0 ? 0 : columns / groups;
  if (group != 32 && group != 64 && group != 128) {
    refuse_tensor(name, scales,
                  formatted("has scales of shape {}, which are not for groups of 32, 64 or 128",
                            shape_text(scales.shape)));
  }
  const Entry& biases = at(module + ".biases");
  shape.back() = groups;
  require_shape(module + ".scales", scales, shape);
  require_shape(module + ".biases", biases, shape);
  if ((scales.type != TensorType::f16 && scales.type != TensorType::bf16) ||
      biases.type != scales.type) {
    refuse_tensor(name, scales,
                  formatted("has {} scales and {} biases: both must be F16, or both BF16, "
                            "as mlx-lm writes them with --dtype bfloat16",
                            scales.type_name, biases.type_name));
  }
  tensor.affine = {static_cast<uint32_t>(group), *scales.type, scales.data, biases.data};
}

std::vector<float> TensorStore::values(const std::string& name, uint32_t count) const {
  const Entry& entry = at(name);
  const TensorType type = supported_type(name, entry);
  if (value_count(entry.shape) != count) {
    refuse_tensor(name, entry,
                  formatted("has shape {}, where the configuration implies {} values",
                            shape_text(entry.shape), count));
  }
  std::vector<float> values(count, 1);
  if (contents_ == Contents::headers) return values;
  dequantize_row({name, type, 1, count, entry.data}, 0, values);
  release(entry.data);
  if (!std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); })) {
    refuse_tensor(name, entry, "is damaged: it holds a value that is not finite");
  }
  return values;
}

void TensorStore::release(std::span<const std::byte> part) const {
  for (const MappedFile& file : files_) {
    const std::span<const std::byte> all = file.bytes();
    if (std::less_equal()(all.data(), part.data()) &&
        std::less()(part.data(), all.data() + all.size())) {
      file.release(part);
    }
  }
}

void TensorStore::release(const Tensor& tensor) const {
  for (const auto part : {tensor.data, tensor.affine.scales, tensor.affine.biases}) release(part);
}

std::optional<uint64_t> value_count(std::span<const uint64_t> shape) {
  constexpr uint64_t kLimit = uint64_t{1} << 48;
  uint64_t count = 1;
  for (const uint64_t axis : shape) {
    if (axis != 0 && count > kLimit / axis) return std::nullopt;
    count *= axis;
  }
  return count;
}

std::string quoted_name(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string shown(text.substr(0, kLongest));
  std::replace_if(shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + shown + (text.size() > kLongest ? "...'" : "'");
}

}  // namespace tokspur
