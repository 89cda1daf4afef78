#include "formats/tensor_store.h"

#include <algorithm>
#include <cmath>
#include <functional>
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
  if (entry.shape != shape && !(shape[0] == 1 && entry.shape == std::vector{shape[1]})) {
    refuse_tensor(name, entry,
                  formatted("has shape {}, where the configuration implies {}",
                            shape_text(entry.shape), shape_text(shape)));
  }
}

TensorType supported_type(const std::string& name, const TensorStore::Entry& entry) {
  if (!entry.type) {
    refuse_tensor(name, entry,
                  formatted("has the unsupported type {} (supported: F32, F16, BF16, GGUF's Q8_0, "
                            "Q4_0, Q4_K, Q5_K and Q6_K, and MLX affine 4-bit)",
                            entry.type_name));
  }
  return *entry.type;
}

}  // namespace

const MappedFile& TensorStore::add_file(const std::filesystem::path& path) {
  const MappedFile& file = files_.emplace_back(path);
  refuse_placeholder(file);
  return file;
}

void TensorStore::add(const std::string& name, Entry entry) {
  if (contains(name)) refuse_tensor(name, entry, "occurs twice");
  entries_.emplace(name, std::move(entry));
}

const TensorStore::Entry& TensorStore::at(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    throw FileError(path_.string(), formatted("tensor {} is missing", quoted_name(name)));
  }
  return found->second;
}

Tensor TensorStore::matrix(const std::string& name, uint32_t rows, uint32_t columns) const {
  const std::string module = name.substr(0, name.rfind('.'));
  if (contains(module + ".scales")) return affine_matrix(module, rows, columns);
  const Entry& entry = at(name);
  const TensorType type = supported_type(name, entry);
  require_shape(name, entry, {rows, columns});
  return {name, type, rows, columns, entry.data};
}

// A folder may mix widths and group sizes, so each tensor's are taken from its own shapes.
Tensor TensorStore::affine_matrix(const std::string& module, uint32_t rows,
                                  uint32_t columns) const {
  const std::string name = module + ".weight";
  const Entry& codes = at(name);
  const Entry& scales = at(module + ".scales");
  if (codes.type_name != "U32" || !contains(module + ".biases")) {
    refuse_tensor(name, codes,
                  "is quantised in an unsupported way: only MLX's affine mode is read");
  }
  for (const uint64_t bits : {2, 3, 5, 6, 8}) {
    if (codes.shape == std::vector<uint64_t>{rows, columns * bits / 32}) {
      refuse_tensor(name, codes, formatted("has {}-bit codes: only 4-bit MLX is supported", bits));
    }
  }
  require_shape(name, codes, {rows, columns / 8});

  const uint64_t groups = scales.shape.empty() ? 0 : scales.shape.back();
  const uint64_t group = groups == 0 || columns % groups != 0 ? 0 : columns / groups;
  if (group != 32 && group != 64 && group != 128) {
    refuse_tensor(name, scales,
                  formatted("has scales of shape {}, which are not for groups of 32, 64 or 128",
                            shape_text(scales.shape)));
  }
  const Entry& biases = at(module + ".biases");
  require_shape(module + ".scales", scales, {rows, groups});
  require_shape(module + ".biases", biases, {rows, groups});
  if ((scales.type != TensorType::f16 && scales.type != TensorType::bf16) ||
      biases.type != scales.type) {
    refuse_tensor(name, scales,
                  formatted("has {} scales and {} biases: both must be F16, or both BF16",
                            scales.type_name, biases.type_name));
  }
  const Tensor::Affine affine = {static_cast<uint32_t>(group), *scales.type, scales.data,
                                 biases.data};
  return {name, TensorType::affine4, rows, columns, codes.data, affine};
}

std::vector<float> TensorStore::values(const std::string& name, uint32_t count) const {
  const Entry& entry = at(name);
  const TensorType type = supported_type(name, entry);
  if (value_count(entry.shape) != count) {
    refuse_tensor(name, entry,
                  formatted("has shape {}, where the configuration implies {} values",
                            shape_text(entry.shape), count));
  }
  std::vector<float> values(count);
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
