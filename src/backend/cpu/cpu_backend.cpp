// Cuts each operator into tasks for the pool. The arithmetic is in the kernels.
#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <array>

#include "backend/cpu/best_blocks.h"
#include "backend/cpu/cpu_vision.h"
#include "backend/cpu/kernels.h"
#include "backend/host_backend.h"
#include "backend/scratch.h"
#include "backend/vision.h"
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

// The input of a matmul with `matrix`, in the memory that room(bytes) gives.
template <class Room>
InputCells lay_out_input(const Matrix& matrix, uint32_t tokens, InputBits bits, const Room& room) {
  InputCells in{.tokens = tokens, .cells = matrix.columns() / kCellColumns};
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
  const Slice memory = room(float_bytes + coded_bytes);
  if (float_bytes > 0) in.floats = memory.as<FloatCell>();
  if (coded_bytes > 0) in.coded = memory.part(float_bytes, coded_bytes).as<CodedCell>();
  if (coded_bytes > 0 && bits == InputBits::sixteen) in.remainders = in.coded + cells;
  return in;
}

InputCells reserve_input(Scratch& scratch, const Matrix& matrix, uint32_t tokens,
                         InputBits bits = InputBits::eight) {
  return lay_out_input(matrix, tokens, bits, [&](size_t bytes) { return scratch.reserve(bytes); });
}

InputCells cells_of(const Activations& in, const Matrix& reader) {
  return lay_out_input(reader, in.tokens, InputBits::eight, [&](size_t bytes) {
    TOKSPUR_ASSERT(bytes == in.memory.bytes && in.columns == reader.columns());
    return in.memory;
  });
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

  std::unique_ptr<VisionOperators> vision_operators() override {
    return make_vision_operators(*this, pool_, kernels_);
  }

  size_t page_bytes(const AttentionShape& shape) const override {
    return 2 * kv_block_bytes(shape) * shape.kv_heads + index_bytes(shape);
  }

  void embed(const Matrix& table, std::span<const Token> tokens, Rows x) override {
    const PackedPart& part = parts_of(table).front();
    pool_.run(x.count, [&](uint32_t i) {
      const auto row = static_cast<uint32_t>(tokens[i]);
      TOKSPUR_ASSERT(row < part.rows);
      kernels_.read_row(part, row, x.row(i));
    });
  }

  void matmul(const Matrix& matrix, const MatmulInput& in, const Epilogue& to,
              Phase /*phase*/) override {
    Destination destination{.out = to.out.address, .stride = to.out.width};
    if (to.bias != nullptr) destination.addend = to.bias->all().as<float>();
    if (to.adds) destination = {to.out.address, to.out.width, to.out.address, to.out.width};
    const Normed* normed = std::get_if<Normed>(&in);
    multiply(matrix,
             normed != nullptr ? normalized(*normed, matrix)
                               : cells_of(std::get<Activations>(in), matrix),
             destination);
  }

  Activations gated_matmul(const Matrix& gate_up, const Normed& in, const Matrix& next,
                           Phase /*phase*/) override {
    const InputCells cells = normalized(in, gate_up);
    const Activations result = reserve_mixed(next, in.x.count);
    const InputCells out = cells_of(result, next);
    const std::span<const PackedPart> parts = parts_of(gate_up);
    pool_.run(cells.tiles() * out.cells, [&](uint32_t task) {
      kernels_.multiply_gated(parts[0], parts[1], task % out.cells, cells, task / out.cells,
                              gate_up.activation, out);
    });
    return result;
  }

  void moe(const FeedForward& layer, Rows x, const Epilogue& to, Phase phase) override {
    const Experts& experts = *layer.experts;
    // A small error in a logit can change a token's experts, and the router is a small matrix.
    const Rows logits = heads_.rows(x.count, experts.router->rows());
    multiply(*experts.router,
             normalized({layer.router_norm(), x}, *experts.router, InputBits::sixteen),
             {logits.address, logits.width});
    routing_.route(layer, logits, kTileTokens, pool_);

    const uint32_t routed = routing_.routed_slots();
    const Rows outputs = partials_.rows(routed + x.count, x.width);
    run_batches(layer.norm, experts, x, outputs.part(0, routed));
    if (layer.gate_up != nullptr) {
      matmul(*layer.down, gated_matmul(*layer.gate_up, {layer.norm, x}, *layer.down, phase),
             Epilogue::store(outputs.part(routed, x.count)), phase);
    }
    pool_.run(x.count, [&](uint32_t token) {
      kernels_.add_choices(routing_.choices(token), outputs, to.out.row(token));
    });
  }

  Activations attention(const Attention& layer, Rows projected, const Pass& pass) override {
    TOKSPUR_ASSERT(layer.shape.head_dim <= kMaxHeadDim);
    const Activations result = reserve_mixed(*layer.output, projected.count);
    for (const PassSegment& segment : pass.segments) {
      attend({layer, segment.of(projected), segment, cells_of(result, *layer.output)});
    }
    return result;
  }

  void write_kv(const Attention& layer, Rows projected, const Pass& pass) override {
    for (const PassSegment& segment : pass.segments) {
      AttentionCall call{layer, segment.of(projected), segment};
      prepare_tokens(call);
    }
  }

  Activations delta_net(const DeltaNet& layer, Rows projected, const Pass& pass,
                        size_t state_offset) override {
    const Activations result = reserve_mixed(*layer.output, projected.count);
    const InputCells out = cells_of(result, *layer.output);
    for (const PassSegment& segment : pass.segments) {
      between_checkpoints(
          layer, segment, state_offset, [&](uint32_t first, uint32_t rows, Slice state) {
            recur({layer, projected.part(first, rows), state, segment.update, first}, &out);
          });
    }
    return result;
  }

  void commit(const DeltaNet& layer, Rows projected, Slice state) override {
    recur({layer, projected, state, StateUpdate::advance}, nullptr);
  }

  Rows mix_streams(const StreamMix& mix, Streams& streams, Phase /*phase*/) override {
    const uint32_t tokens = streams.all.count;
    const Rows wide = partials_.rows(2 * tokens, streams.all.width);
    const MixCall call{mix,
                       streams,
                       wide.part(0, tokens),
                       heads_.rows(tokens, mix.down->rows()),
                       wide.part(tokens, tokens),
                       sublayer_input_.rows(tokens, mix.hidden())};
    const InputCells normed = reserve_input(normalized_, *mix.down, tokens);
    const InputCells low = reserve_input(mixed_, *mix.up, tokens);
    for_tokens(tokens, [&](uint32_t token) {
      if (streams.pending) {
        Streams own{streams.all.part(token, 1), streams.output.part(token, 1),
                    streams.weights.count > 0 ? streams.weights.part(token, 1) : Rows(), true};
        inject(own);
      }
      kernels_.normalize_mix(call, token, normed);
    });
    multiply(*mix.down, normed, {call.low.address, call.low.width});
    for (uint32_t token = 0; token < tokens; ++token) kernels_.activate_mix(call, token, low);
    multiply(*mix.up, low, {call.gates.address, call.gates.width});
    for_tokens(tokens, [&](uint32_t token) { kernels_.finish_mix(call, token); });
    streams.pending = mix.inject != nullptr;
    return call.out;
  }

  void ngram(const NgramLayer& layer, Rows projected, Rows streams, Rows inputs, const Pass& pass,
             size_t state_offset) override {
    pool_.run(streams.count, [&](uint32_t token) {
      kernels_.gate_ngram({layer, projected, streams, inputs}, token);
    });
    for (const PassSegment& segment : pass.segments) {
      between_checkpoints(
          layer, segment, state_offset, [&](uint32_t first, uint32_t rows, Slice state) {
            const NgramCall call{
                layer, {}, streams.part(first, rows), inputs.part(first, rows), state.as<float>()};
            pool_.run(rows, [&](uint32_t token) { kernels_.convolve_ngram(call, token); });
            if (segment.update == StateUpdate::advance) commit_ngram(layer, call.inputs, state);
          });
    }
  }

  void rescale(Rows x, float factor, float cap) override {
    constexpr size_t kTaskValues = 1 << 14;
    const std::span<float> all(x.address, size_t{x.count} * x.width);
    pool_.run(divide_up(all.size(), kTaskValues), [&](uint32_t task) {
      const std::span<float> rest = all.subspan(task * kTaskValues);
      kernels_.rescale(rest.first(std::min(kTaskValues, rest.size())), factor, cap);
    });
  }

 private:
  Activations reserve_mixed(const Matrix& reader, uint32_t tokens) {
    Activations result{.tokens = tokens, .columns = reader.columns()};
    lay_out_input(reader, tokens, InputBits::eight,
                  [&](size_t bytes) { return result.memory = mixed_.reserve(bytes); });
    return result;
  }

  // Each batch is one tile of a dense layer, on its expert's rows of the stacked matrices.
  void run_batches(const Norm& norm, const Experts& experts, Rows x, Rows outputs) {
    const std::span<const PackedPart> gate_up = parts_of(*experts.gate_up);
    const std::span<const PackedPart> down = parts_of(*experts.down);
    TOKSPUR_ASSERT(gate_up.size() == 2 && down.size() == 1);
    const InputCells in = reserve_input(normalized_, *experts.gate_up, outputs.count);
    const InputCells mixed = reserve_input(mixed_, *experts.down, outputs.count);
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
                              experts.gate_up->activation,
                              mixed.part(batch.first_slot, batch.slots));
    });
    for_batches(x.width / kStripRows, [&](const ExpertBatch& batch, uint32_t strip) {
      kernels_.multiply(down[0].stacked(batch.expert, x.width), strip,
                        mixed.part(batch.first_slot, batch.slots), 0,
                        {outputs.row(batch.first_slot), outputs.width});
    });
  }

  // Neighbouring tokens share the cache lines of InputCells, and so go to one thread.
  template <class Body>
  void for_tokens(uint32_t count, const Body& body) {
    constexpr uint32_t kTaskTokens = 4;
    pool_.run(divide_up(count, kTaskTokens), [&](uint32_t task) {
      const uint32_t end = std::min(count, (task + 1) * kTaskTokens);
      for (uint32_t token = task * kTaskTokens; token < end; ++token) body(token);
    });
  }

  InputCells normalized(const Normed& normed, const Matrix& reader,
                        InputBits bits = InputBits::eight) {
    const Rows x = normed.x;
    const InputCells in = reserve_input(normalized_, reader, x.count, bits);
    for_tokens(x.count,
               [&](uint32_t token) { kernels_.normalize(normed.norm, x.row(token), in, token); });
    return in;
  }

  // A thread keeps one tile of activations in its cache while the strips stream past.
  void multiply(const Matrix& matrix, const InputCells& in, const Destination& to) {
    const std::span<const PackedPart> parts = parts_of(matrix);
    uint32_t strips = 0;
    for (const PackedPart& part : parts) strips += part.strips();
    if (to.stride < matrix.rows()) strips = to.stride / kStripRows;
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

  // Rotates the queries, and stores the keys and values.
  void prepare_tokens(AttentionCall& call) {
    const uint32_t tokens = call.projected.count;
    TOKSPUR_ASSERT(call.segment.position + tokens <= call.segment.pages.size() * kPageTokens);
    call.queries = heads_.rows(call.planes(), call.plane_floats()).address;
    pool_.run(tokens, [&](uint32_t token) { kernels_.prepare_token(call, token); });
    if (!call.layer.shape.sparse()) return;
    call.index_queries =
        index_queries_.rows(tokens * call.layer.shape.index.heads, kQueryStride).address;
    pool_.run(tokens, [&](uint32_t token) { kernels_.prepare_index(call, token); });
    const uint32_t first = call.segment.position / kIndexTokens;
    pool_.run(call.complete_blocks(tokens - 1) - first,
              [&](uint32_t i) { kernels_.pool_index_key(call, first + i); });
  }

  // A few tokens at a time share each load of the index keys, and keep their scores in the cache.
  void list_blocks(AttentionCall& call) {
    constexpr uint32_t kScoredTokens = 16;
    constexpr uint32_t kTaskPages = 16;
    const uint32_t count = call.projected.count;
    call.lists = lists_.reserve(sizeof(uint32_t) * count * call.list_blocks()).as<uint32_t>();
    const uint32_t first_page = call.segment.start / kPageTokens;
    const uint32_t end_page = divide_up(call.complete_blocks(count - 1), kPageIndexBlocks);
    const Rows scores =
        partials_.rows(std::min(count, kScoredTokens), (end_page + 1) * kPageIndexBlocks);
    for (uint32_t first = 0; first < count; first += kScoredTokens) {
      const Range tokens{first, std::min(kScoredTokens, count - first)};
      if (call.dropped_blocks(first + tokens.count - 1) > 0) {
        pool_.run(divide_up(end_page - first_page, kTaskPages), [&](uint32_t task) {
          const uint32_t page = first_page + task * kTaskPages;
          kernels_.score_blocks(call, tokens, {page, std::min(kTaskPages, end_page - page)},
                                scores);
        });
      }
      pool_.run(tokens.count, [&](uint32_t i) {
        list_best_blocks({scores.row(i), call.complete_blocks(first + i)},
                         call.segment.start / kIndexTokens, call.layer.shape.index.best_blocks(),
                         call.list(first + i));
      });
    }
  }

  // Splits are taken as many at a time as keeps their results in the cache.
  void attend(AttentionCall call) {
    constexpr size_t kPartialBytes = 2 << 20;
    const size_t slot_bytes = sizeof(float) * call.planes() * call.plane_floats();
    const auto slots = static_cast<uint32_t>(divide_up(kPartialBytes, slot_bytes));
    prepare_tokens(call);
    if (call.layer.shape.sparse()) list_blocks(call);
    call.partials = partials_.reserve((1 + slots) * slot_bytes).as<float>();
    const uint32_t splits =
        divide_up(call.layer.shape.sparse() ? call.list_blocks() * kIndexTokens
                                            : call.segment.position + call.projected.count,
                  kSplitTokens);
    for (uint32_t first = call.first_split(); first < splits; first += slots) {
      attend_splits(call, {first, std::min(slots, splits - first)});
    }
  }

  void attend_splits(const AttentionCall& call, Range splits) {
    const uint32_t kv_heads = call.layer.shape.kv_heads;
    const uint32_t queries = call.query_count();
    const bool sparse = call.layer.shape.sparse();
    const uint32_t tiles = sparse ? call.projected.count : divide_up(queries, kernels_.query_tile);
    const uint32_t tile_queries = divide_up(queries, tiles);
    pool_.run(kv_heads * splits.count * tiles, [&](uint32_t task) {
      const uint32_t first = task % tiles * tile_queries;
      const uint32_t split = task / tiles % splits.count;
      const uint32_t kv_head = task / tiles / splits.count;
      if (sparse)
        return kernels_.attend_listed(call, kv_head, task % tiles, splits.first + split, 1 + split);
      kernels_.attend_split(call, kv_head, {first, std::min(tile_queries, queries - first)},
                            splits.first + split, 1 + split);
    });
    pool_.run(kv_heads * queries, [&](uint32_t task) {
      kernels_.merge_splits(call, task / queries, task % queries, splits);
    });
  }

  void recur(DeltaNetCall call, const InputCells* out) {
    const DeltaNetShape& shape = call.layer.shape;
    call.convolved = heads_.rows(call.projected.count, shape.channels()).address;
    pool_.run(shape.channels() / DeltaNetShape::kHeadDim,
              [&](uint32_t head) { kernels_.convolve(call, head); });
    pool_.run(shape.value_heads, [&](uint32_t head) { kernels_.recur(call, head, out); });
  }

  WorkerPool pool_;
  const Kernels& kernels_;
  InstructionSet instruction_set_;
  Scratch normalized_{*this};  // the input of a layer's first matmul
  Scratch mixed_{*this};       // and of its second
  Scratch heads_{*this};       // rotated queries, the convolution's output or a router's logits
  Scratch partials_{*this};    // of attention, or the experts' outputs
  Scratch index_queries_{*this};
  Scratch lists_{*this};
  Scratch sublayer_input_{*this};  // from mix_streams()
  Routing routing_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(Ledger& ledger, const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(ledger, options);
}

}  // namespace tokspur
