#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <array>

#include "backend/host_backend.h"
#include "backend/reference/feed_forward.h"
#include "backend/reference/maths.h"
#include "backend/reference/mixers.h"
#include "base/error.h"

namespace tokspur::reference {
namespace {

std::vector<Vector> normalized_rows(const Norm& norm, Rows x) {
  std::vector<Vector> rows(x.count);
  for (uint32_t i = 0; i < x.count; ++i) {
    rows[i] = normalized(norm, Vector(x.row(i), x.row(i) + x.width));
  }
  return rows;
}

class ReferenceBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  std::string description() const override { return "CPU (reference)"; }
  std::string numerics() const override { return "reference 1"; }
  uint32_t prefill_rows() const override { return 64; }

  std::unique_ptr<Matrix> load_matrix(std::span<const Tensor> parts) override {
    return std::make_unique<StackedMatrix>(*this, parts, total_rows(parts));
  }

  std::unique_ptr<Matrix> load_gate_up(std::span<const Tensor> parts) override {
    return std::make_unique<StackedMatrix>(*this, parts, total_rows(parts) / 2);
  }

  size_t page_bytes(const AttentionShape& shape) const override {
    return attention_page_bytes(shape);
  }

  void embed(const Matrix& table, std::span<const Token> tokens, Rows x) override {
    TOKSPUR_ASSERT(x.count == tokens.size());
    for (uint32_t i = 0; i < x.count; ++i) {
      StackedMatrix::from(table).read_row(tokens[i], {x.row(i), x.width});
    }
  }

  void project(const Projection& projection, Rows x, Rows out, Phase /*phase*/) override {
    const StackedMatrix& matrix = StackedMatrix::from(*projection.matrix);
    TOKSPUR_ASSERT(x.width == matrix.columns());
    TOKSPUR_ASSERT(out.count == x.count && out.width == matrix.rows());
    const std::vector<Vector> products = matrix.times(normalized_rows(projection.norm, x));
    for (uint32_t i = 0; i < out.count; ++i) {
      for (uint32_t j = 0; j < out.width; ++j) {
        const double bias = projection.bias == nullptr ? 0 : floats_of(*projection.bias)[j];
        out.row(i)[j] = static_cast<float>(products[i][j] + bias);
      }
    }
  }

  void attend(const Attention& layer, Rows projected, const KvWindow& window, Rows x,
              Phase /*phase*/) override {
    store_keys(layer, projected, window);
    std::vector<Vector> mixed(projected.count);
    for (uint32_t i = 0; i < projected.count; ++i) {
      mixed[i] = attend_row(layer, projected, window, i);
    }
    StackedMatrix::from(*layer.output).add_product(mixed, x);
  }

  void store_keys(const Attention& layer, Rows projected, const KvWindow& window) override {
    TOKSPUR_ASSERT(projected.width == layer.shape.projected_width());
    for (uint32_t i = 0; i < projected.count; ++i) store_row(layer, projected, window, i);
  }

  void delta_net(const DeltaNet& layer, Rows projected, Slice state, StateUpdate update, Rows x,
                 Phase /*phase*/) override {
    std::vector<std::byte> discarded;
    if (update == StateUpdate::keep) {
      discarded.assign(state.address, state.address + state.bytes);
      state.address = discarded.data();
    }
    StackedMatrix::from(*layer.output).add_product(step_over(layer, projected, state), x);
  }

  void commit(const DeltaNet& layer, Rows projected, Slice state) override {
    step_over(layer, projected, state);
  }

  void feed_forward(const FeedForward& layer, Rows x, Phase /*phase*/) override {
    add_rows(feed_forward_outputs(layer, normalized_rows(layer.norm, x)), x);
  }

 private:
  static std::vector<Vector> step_over(const DeltaNet& layer, Rows projected, Slice state) {
    TOKSPUR_ASSERT(projected.width == layer.shape.projected_width());
    TOKSPUR_ASSERT(state.bytes == layer.shape.state_bytes());
    std::vector<Vector> mixed(projected.count);
    for (uint32_t i = 0; i < projected.count; ++i) {
      mixed[i] = delta_net_step(layer, projected.row(i), state.as<float>());
    }
    return mixed;
  }
};

}  // namespace
}  // namespace tokspur::reference

namespace tokspur {

std::unique_ptr<Backend> make_reference_backend(Ledger& ledger) {
  return std::make_unique<reference::ReferenceBackend>(ledger);
}

}  // namespace tokspur
