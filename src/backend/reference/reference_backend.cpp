#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <array>

#include "backend/host_backend.h"
#include "backend/host_vision.h"
#include "backend/reference/feed_forward.h"
#include "backend/reference/maths.h"
#include "backend/reference/mixers.h"
#include "backend/reference/streams.h"
#include "base/error.h"

namespace tokspur::reference {
namespace {

std::vector<Vector> rows_of(const Normed& in) {
  std::vector<Vector> rows(in.x.count);
  for (uint32_t i = 0; i < in.x.count; ++i) {
    rows[i] = normalized(in.norm, Vector(in.x.row(i), in.x.row(i) + in.x.width));
  }
  return rows;
}

// Activations are double [token][column].
std::vector<Vector> rows_of(const Activations& in) {
  std::vector<Vector> rows(in.tokens);
  const double* next = in.memory.as<double>();
  for (Vector& row : rows) {
    row.assign(next, next + in.columns);
    next += in.columns;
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

  std::unique_ptr<VisionOperators> vision_operators() override {
    return std::make_unique<HostVision>(*this, [](DeviceMemory& memory, const Tensor& tensor) {
      return std::make_unique<StackedMatrix>(memory, std::span(&tensor, 1), tensor.rows);
    });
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

  void matmul(const Matrix& matrix, const MatmulInput& in, const Epilogue& to,
              Phase /*phase*/) override {
    const auto inputs = std::visit([](const auto& form) { return rows_of(form); }, in);
    TOKSPUR_ASSERT(inputs.size() == to.out.count && inputs.front().size() == matrix.columns());
    TOKSPUR_ASSERT(to.out.width == matrix.rows() || (to.out.width < matrix.rows() && !to.adds));
    const std::vector<Vector> results = StackedMatrix::from(matrix).times(inputs);
    if (to.adds) return add_rows(results, to.out);
    for (uint32_t i = 0; i < to.out.count; ++i) {
      for (uint32_t j = 0; j < to.out.width; ++j) {
        const double bias = to.bias == nullptr ? 0 : floats_of(*to.bias)[j];
        to.out.row(i)[j] = static_cast<float>(results[i][j] + bias);
      }
    }
  }

  Activations gated_matmul(const Matrix& gate_up, const Normed& in, const Matrix& /*next*/,
                           Phase /*phase*/) override {
    return activations_of(gated_rows(gate_up, rows_of(in)));
  }

  void moe(const FeedForward& layer, Rows x, const Epilogue& to, Phase /*phase*/) override {
    add_rows(
        moe_outputs(layer, rows_of(Normed{layer.norm, x}), rows_of(Normed{layer.router_norm(), x})),
        to.out);
  }

  Activations attention(const Attention& layer, Rows projected, const Pass& pass) override {
    write_kv(layer, projected, pass);
    std::vector<Vector> mixed;
    for (const PassSegment& segment : pass.segments) {
      for (uint32_t i = 0; i < segment.rows; ++i) {
        mixed.push_back(attend_row(layer, segment.of(projected), segment, i));
      }
    }
    return activations_of(mixed);
  }

  void write_kv(const Attention& layer, Rows projected, const Pass& pass) override {
    TOKSPUR_ASSERT(projected.width == layer.shape.projected_width());
    for (const PassSegment& segment : pass.segments) {
      for (uint32_t i = 0; i < segment.rows; ++i)
        store_row(layer, segment.of(projected), segment, i);
    }
  }

  Activations delta_net(const DeltaNet& layer, Rows projected, const Pass& pass,
                        size_t state_offset) override {
    TOKSPUR_ASSERT(projected.width == layer.shape.projected_width());
    std::vector<Vector> mixed;
    for (const PassSegment& segment : pass.segments) {
      between_checkpoints(
          layer, segment, state_offset, [&](uint32_t first, uint32_t rows, Slice state) {
            std::vector<std::byte> discarded;
            if (segment.update == StateUpdate::keep) {
              discarded.assign(state.address, state.address + state.bytes);
              state.address = discarded.data();
            }
            for (uint32_t i = first; i < first + rows; ++i) {
              mixed.push_back(delta_net_step(layer, projected.row(i), state.as<float>()));
            }
          });
    }
    return activations_of(mixed);
  }

  void commit(const DeltaNet& layer, Rows projected, Slice state) override {
    TOKSPUR_ASSERT(state.bytes == layer.shape.state_bytes());
    for (uint32_t i = 0; i < projected.count; ++i) {
      delta_net_step(layer, projected.row(i), state.as<float>());
    }
  }

  Rows mix_streams(const StreamMix& mix, Streams& streams, Phase /*phase*/) override {
    inject(streams);
    mixed_ = mixed_streams(mix, streams);
    return {mixed_.data(), streams.all.count, mix.hidden()};
  }

  void ngram(const NgramLayer& layer, Rows projected, Rows streams, Rows inputs, const Pass& pass,
             size_t state_offset) override {
    TOKSPUR_ASSERT(projected.width == layer.shape.projected_width());
    for (const PassSegment& segment : pass.segments) {
      between_checkpoints(
          layer, segment, state_offset, [&](uint32_t first, uint32_t rows, Slice state) {
            add_ngrams(layer, projected.part(first, rows), streams.part(first, rows),
                       inputs.part(first, rows), state.as<float>());
            if (segment.update == StateUpdate::advance)
              commit_ngram(layer, inputs.part(first, rows), state);
          });
    }
  }

 private:
  // Like all this back end's working memory, they are on the heap and not in the ledger.
  Activations activations_of(const std::vector<Vector>& rows) {
    activations_.clear();
    for (const Vector& row : rows) activations_.insert(activations_.end(), row.begin(), row.end());
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(activations_));
    return {{bytes.data(), bytes.size()},
            static_cast<uint32_t>(rows.size()),
            static_cast<uint32_t>(rows.front().size())};
  }

  Vector activations_;
  std::vector<float> mixed_;
};

}  // namespace
}  // namespace tokspur::reference

namespace tokspur {

std::unique_ptr<Backend> make_reference_backend(Ledger& ledger) {
  return std::make_unique<reference::ReferenceBackend>(ledger);
}

}  // namespace tokspur
