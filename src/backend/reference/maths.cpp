#include "backend/reference/maths.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numbers.h"
#include "base/parallel.h"

namespace tokspur::reference {
namespace {

size_t total_bytes(std::span<const Tensor> parts) {
  size_t bytes = 0;
  for (const Tensor& part : parts) bytes += part.bytes();
  return bytes;
}

// Four running sums keep real models quick enough to test with. Columns are a multiple of 32.
double dot(const std::vector<float>& weights, const Vector& input) {
  std::array<double, 4> sums{};
  for (size_t i = 0; i < weights.size(); i += sums.size()) {
    sums[0] += weights[i] * input[i];
    sums[1] += weights[i + 1] * input[i + 1];
    sums[2] += weights[i + 2] * input[i + 2];
    sums[3] += weights[i + 3] * input[i + 3];
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}

}  // namespace

uint32_t total_rows(std::span<const Tensor> parts) {
  uint32_t rows = 0;
  for (const Tensor& part : parts) rows += part.rows;
  return rows;
}

Vector normalized(const Norm& norm, Vector x) {
  if (norm.gain == nullptr) return x;
  double squares = 0;
  for (const double value : x) squares += value * value;
  const double root = std::sqrt(squares / static_cast<double>(x.size()) + norm.epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] = floats_of(*norm.gain)[i] * x[i] / root;
  return x;
}

StackedMatrix::StackedMatrix(Backend& backend, std::span<const Tensor> parts, uint32_t rows)
    : Matrix(rows, parts.front().columns, total_bytes(parts)),
      storage_(backend.allocate(bytes(), Use::weights)),
      parts_(parts.begin(), parts.end()) {
  std::byte* next = storage_->all().address;
  for (Tensor& part : parts_) {
    TOKSPUR_ASSERT(part.columns == columns() && part.columns % 32 == 0);
    for (auto* bytes : {&part.data, &part.affine.scales, &part.affine.biases}) {
      std::copy(bytes->begin(), bytes->end(), next);
      *bytes = {next, bytes->size()};
      next += bytes->size();
    }
  }
}

void StackedMatrix::read_row(uint32_t row, std::span<float> out) const {
  size_t part = 0;
  for (; row >= parts_.at(part).rows; ++part) row -= parts_[part].rows;
  dequantize_row(parts_[part], row, out);
}

std::vector<Vector> StackedMatrix::times(const std::vector<Vector>& inputs) const {
  constexpr uint32_t kRowsPerTask = 256;
  const uint32_t rows = total_rows(parts_);
  std::vector<Vector> outputs(inputs.size(), Vector(rows));
  parallel_for(divide_up(rows, kRowsPerTask), [&](size_t task) {
    std::vector<float> weights(columns());
    const auto first = static_cast<uint32_t>(task * kRowsPerTask);
    for (uint32_t row = first; row < std::min(rows, first + kRowsPerTask); ++row) {
      read_row(row, weights);
      for (size_t i = 0; i < inputs.size(); ++i) outputs[i][row] = dot(weights, inputs[i]);
    }
  });
  return outputs;
}

void StackedMatrix::add_product(const std::vector<Vector>& inputs, Rows x) const {
  TOKSPUR_ASSERT(x.count == inputs.size() && x.width == rows());
  const std::vector<Vector> products = times(inputs);
  for (uint32_t i = 0; i < x.count; ++i) {
    for (uint32_t j = 0; j < x.width; ++j) x.row(i)[j] += static_cast<float>(products[i][j]);
  }
}

}  // namespace tokspur::reference
