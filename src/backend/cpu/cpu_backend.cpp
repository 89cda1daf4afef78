// Cuts each operator into tasks for the pool. The arithmetic is in the kernels.
#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <array>

#include "backend/cpu/kernels.h"
#include "backend/host_backend.h"
#include "backend/scratch.h"
#include "base/error.h"
#include "base/format.h"
#include "base/worker_pool.h"

namespace tokspur {
namespace cpu {
namespace {

std::span<const PackedPart> parts_of(const Matrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix).parts();
}

// To how many bits the input of quantised weights is rounded.
enum class InputBits : uint8_t { eight, sixteen };

// Room for the input of a product with `matrix`.
Activations reserve_input(Scratch& scratch, const Matrix& matrix, uint32_t tokens,
                          InputBits bits = InputBits::eight) {
  Activations in{.tokens = tokens, .cells = matrix.columns() / kCellColumns};
  const size_t cells = size_t{tokens} * in.cells;
  size_t float_bytes = 0;
  size_t coded_bytes = 0;
  for (const PackedPart& part : parts_of(matrix)) {
    if (part.quantized()) {
      coded_bytes = cells * sizeof(CodedCell) * (bits == InputBits::sixteen ? 2 : 1);
    } else {
      float_bytes = cells * sizeof(FloatCell);
    }
  }
  const Slice memory = scratch.reserve(float_bytes + coded_bytes);
  if (float_bytes > 0) in.floats = memory.as<FloatCell>();
  if (coded_bytes > 0) in.coded = memory.part(float_bytes, coded_bytes).as<CodedCell>();
  if (coded_bytes > 0 && bits == InputBits::sixteen) in.remainders = in.coded + cells;
  return in;
}

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(Ledger& ledger, const CpuOptions& options)
      : HostBackend(ledger),
        pool_(options.threads),
        kernels_(kernels_for(options.instruction_set)),
        instruction_set_(options.instruction_set) {}

  // The kernels for x86-64 give the same bits, so a cache that one has stored serves the others.
  std::string numerics() const override {
    const bool wide = extends_avx2(instruction_set_);
    return formatted("cpu 1 {}", name_of(wide ? InstructionSet::avx2 : instruction_set_));
  }
  std::string description() const override {
    return formatted("CPU ({}, {} thread{})", name_of(instruction_set_), pool_.threads(),
                     pool_.threads() == 1 ? "" : "s");
  }

  uint32_t prefill_rows() const override { return 128; }

  std::unique_ptr<Matrix> load_matrix(std::span<const Tensor> parts) override {
    uint32_t rows = 0;
    for (const Tensor& part : parts) rows += part.rows;
    return PackedMatrix::pack(*this, parts, rows, kernels_.lanes);
  }

  std::unique_ptr<Matrix> load_gate_up(std::span<const Tensor> parts) override {
    return PackedMatrix::pack(*this, parts, parts.size() / 2 * parts.front().rows, kernels_.lanes);
  }

  size_t page_bytes(const AttentionShape& shape) const override {
    return 2 * kv_block_bytes(shape) * shape.kv_heads;
  }

  void embed(const Matrix& table, std::span<const Token> tokens, Rows x) override {
    const PackedPart& part = parts_of(table).front();
    pool_.run(x.count, [&](uint32_t i) {
      const auto row = static_cast<uint32_t>(tokens[i]);
      TOKSPUR_ASSERT(row < part.rows);
      kernels_.read_row(part, row, x.row(i));
    });
  }

  void project(const Projection& projection, Rows x, Rows out, Phase /*phase*/) override {
    const float* bias = projection.bias == nullptr ? nullptr : projection.bias->all().as<float>();
    multiply(*projection.matrix, normalized(projection.norm, x, *projection.matrix),
             {.out = out.address, .stride = out.width, .addend = bias});
  }

  void attend(const Attention& layer, Rows projected, const KvWindow& window, Rows x,
              Phase /*phase*/) override {
    if (x.count == 0) return;
    const AttentionShape& shape = layer.shape;
    const uint32_t end = window.position + x.count;
    TOKSPUR_ASSERT(shape.head_dim <= kMaxHeadDim && end <= window.pages.size() * kPageTokens);
    AttentionCall call{layer, projected, window, reserve_input(mixed_, *layer.output, x.count)};

    // Segments are taken as many at a time as keeps their results in the cache.
    constexpr size_t kPartialBytes = 2 << 20;
    const uint32_t heads = x.count * shape.query_heads;
    const size_t slot_bytes = sizeof(float) * heads * kQueryStride;
    const auto slots = static_cast<uint32_t>(divide_up(kPartialBytes, slot_bytes));
    call.queries = heads_.reserve(slot_bytes).as<float>();
    call.partials = partials_.reserve((1 + slots) * slot_bytes).as<float>();

    pool_.run(x.count, [&](uint32_t token) { kernels_.prepare_token(call, token); });
    const uint32_t segments = divide_up(end, kSegmentTokens);
    for (uint32_t first = call.first_segment(); first < segments; first += slots) {
      attend_segments(call, {first, std::min(slots, segments - first)});
    }
    add_product(*layer.output, call.out, x);
  }

  void store_keys(const Attention& layer, Rows projected, const KvWindow& window) override {
    AttentionCall call{layer, projected, window};
    call.queries = heads_.rows(projected.count * layer.shape.query_heads, kQueryStride).address;
    pool_.run(projected.count, [&](uint32_t token) { kernels_.prepare_token(call, token); });
  }

  void delta_net(const DeltaNet& layer, Rows projected, Slice state, StateUpdate update, Rows x,
                 Phase /*phase*/) override {
    const Activations mixed = reserve_input(mixed_, *layer.output, x.count);
    recur({layer, projected, state, update}, &mixed);
    add_product(*layer.output, mixed, x);
  }

  void commit(const DeltaNet& layer, Rows projected, Slice state) override {
    recur({layer, projected, state, StateUpdate::advance}, nullptr);
  }

  void feed_forward(const FeedForward& layer, Rows x, Phase /*phase*/) override {
    if (layer.experts) return mix_experts(layer, *layer.experts, x);
    add_product(*layer.down, gated(layer, x), x);
  }

 private:
  // The input of a dense layer's last product.
  Activations gated(const FeedForward& layer, Rows x) {
    const Activations in = normalized(layer.norm, x, *layer.gate_up);
    const Activations mixed = reserve_input(mixed_, *layer.down, x.count);
    const std::span<const PackedPart> parts = parts_of(*layer.gate_up);
    pool_.run(in.tiles() * mixed.cells, [&](uint32_t task) {
      kernels_.multiply_gated(parts[0], parts[1], task % mixed.cells, in, task / mixed.cells,
                              mixed);
    });
    return mixed;
  }

  void mix_experts(const FeedForward& layer, const Experts& experts, Rows x) {
    // A small error in a logit can change a token's experts, and the router is a small matrix.
    const Rows logits = heads_.rows(x.count, experts.router->rows());
    multiply(*experts.router, normalized(layer.norm, x, *experts.router, InputBits::sixteen),
             {logits.address, logits.width});
    routing_.route(experts, logits, kTileTokens, pool_);

    const uint32_t routed = routing_.routed_slots();
    const Rows outputs = partials_.rows(routed + x.count, x.width);
    run_batches(layer.norm, experts, x, outputs.part(0, routed));
    if (layer.gate_up != nullptr) {
      multiply(*layer.down, gated(layer, x), {outputs.row(routed), outputs.width});
    }
    pool_.run(x.count, [&](uint32_t token) {
      kernels_.add_choices(routing_.choices(token), outputs, x.row(token));
    });
  }

  // Each batch is one tile of a dense layer, on its expert's rows of the stacked matrices.
  void run_batches(const Norm& norm, const Experts& experts, Rows x, Rows outputs) {
    const std::span<const PackedPart> gate_up = parts_of(*experts.gate_up);
    const std::span<const PackedPart> down = parts_of(*experts.down);
    TOKSPUR_ASSERT(gate_up.size() == 2 && down.size() == 1);
    const Activations in = reserve_input(normalized_, *experts.gate_up, outputs.count);
    const Activations mixed = reserve_input(mixed_, *experts.down, outputs.count);
    const std::span<const ExpertBatch> batches = routing_.batches();
    const auto for_batches = [&](uint32_t tasks_each, const auto& body) {
      pool_.run(batches.size() * tasks_each,
                [&](uint32_t task) { body(batches[task / tasks_each], task % tasks_each); });
    };
    for_batches(1, [&](const ExpertBatch& batch, uint32_t /*task*/) {
      for (uint32_t i = 0; i < batch.slots; ++i) {
        kernels_.normalize(norm, x.row(routing_.token_in(batch.first_slot + i)),
                           in.part(batch.first_slot, batch.slots), i);
      }
    });
    for_batches(mixed.cells, [&](const ExpertBatch& batch, uint32_t strip) {
      kernels_.multiply_gated(gate_up[0].stacked(batch.expert, experts.width()),
                              gate_up[1].stacked(batch.expert, experts.width()), strip,
                              in.part(batch.first_slot, batch.slots), 0,
                              mixed.part(batch.first_slot, batch.slots));
    });
    for_batches(x.width / kStripRows, [&](const ExpertBatch& batch, uint32_t strip) {
      kernels_.multiply(down[0].stacked(batch.expert, x.width), strip,
                        mixed.part(batch.first_slot, batch.slots), 0,
                        {outputs.row(batch.first_slot), outputs.width});
    });
  }

  Activations normalized(const Norm& norm, Rows x, const Matrix& reader,
                         InputBits bits = InputBits::eight) {
    const Activations in = reserve_input(normalized_, reader, x.count, bits);
    // Neighbouring tokens share cache lines, and so go to one thread.
    constexpr uint32_t kTaskTokens = 4;
    pool_.run(divide_up(x.count, kTaskTokens), [&](uint32_t task) {
      const uint32_t end = std::min(x.count, (task + 1) * kTaskTokens);
      for (uint32_t token = task * kTaskTokens; token < end; ++token) {
        kernels_.normalize(norm, x.row(token), in, token);
      }
    });
    return in;
  }

  // A thread keeps one tile of activations in its cache while the strips stream past.
  void multiply(const Matrix& matrix, const Activations& in, const Destination& to) {
    const std::span<const PackedPart> parts = parts_of(matrix);
    uint32_t strips = 0;
    for (const PackedPart& part : parts) strips += part.strips();
    pool_.run(in.tiles() * strips, [&](uint32_t task) {
      uint32_t strip = task % strips;
      const PackedPart* part = parts.data();
      Destination part_to = to;
      for (; strip >= part->strips(); ++part) {
        strip -= part->strips();
        part_to.out += part->rows;
        if (to.addend != nullptr) part_to.addend += part->rows;
      }
      kernels_.multiply(*part, strip, in, task / strips, part_to);
    });
  }

  void add_product(const Matrix& matrix, const Activations& in, Rows x) {
    multiply(matrix, in, {x.address, x.width, x.address, x.width});
  }

  void attend_segments(const AttentionCall& call, Range segments) {
    const uint32_t kv_heads = call.layer.shape.kv_heads;
    const uint32_t queries = call.query_count();
    const uint32_t tiles = divide_up(queries, kernels_.query_tile);
    const uint32_t tile_queries = divide_up(queries, tiles);
    pool_.run(kv_heads * segments.count * tiles, [&](uint32_t task) {
      const uint32_t first = task % tiles * tile_queries;
      const uint32_t segment = task / tiles % segments.count;
      kernels_.attend_segment(call, task / tiles / segments.count,
                              {first, std::min(tile_queries, queries - first)},
                              segments.first + segment, 1 + segment);
    });
    pool_.run(kv_heads * queries, [&](uint32_t task) {
      kernels_.merge_segments(call, task / queries, task % queries, segments);
    });
  }

  void recur(DeltaNetCall call, const Activations* out) {
    const DeltaNetShape& shape = call.layer.shape;
    call.convolved = heads_.rows(call.projected.count, shape.channels()).address;
    pool_.run(shape.channels() / DeltaNetShape::kHeadDim,
              [&](uint32_t head) { kernels_.convolve(call, head); });
    pool_.run(shape.value_heads, [&](uint32_t head) { kernels_.recur(call, head, out); });
  }

  WorkerPool pool_;
  const Kernels& kernels_;
  InstructionSet instruction_set_;
  Scratch normalized_{*this};  // the input of a layer's first product
  Scratch mixed_{*this};       // and of its second
  Scratch heads_{*this};       // rotated queries, the convolution's output or a router's logits
  Scratch partials_{*this};    // of attention, or the experts' outputs
  Routing routing_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(Ledger& ledger, const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(ledger, options);
}

}  // namespace tokspur
