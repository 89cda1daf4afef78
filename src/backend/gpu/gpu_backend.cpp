#include "backend/gpu/gpu_backend.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "backend/gpu/autotuning.h"
#include "backend/gpu/drafting.h"
#include "backend/gpu/kernels/params.h"
#include "backend/gpu/matmuls.h"
#include "backend/gpu/moe.h"
#include "backend/gpu/packed_matrix.h"
#include "backend/scratch.h"
#include "base/error.h"
#include "base/format.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

static_assert(kKvPageTokens == kPageTokens);
static_assert(kDeltaDim == DeltaNetShape::kHeadDim && kDeltaTaps == DeltaNetShape::kTaps);

// Names the kernels' rounding and their layout of pages and states. Changing it retires users' disk
// caches, so change it only with those; bench/upgrade.py tells.
constexpr std::string_view kArithmetic = "3dc8588c80f34e38";

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(Device& device, size_t bytes, Ledger::Grant grant)
      : Buffer(device.allocate(bytes)), device_(device), grant_(std::move(grant)) {}
  ~DeviceBuffer() override { device_.release(all()); }

 private:
  Device& device_;
  Ledger::Grant grant_;
};

const void* address_of(const std::unique_ptr<Buffer>& buffer) {
  return buffer ? buffer->all().address : nullptr;
}

// For kernels that give each head of each token to one simdgroup.
Grid head_grid(uint32_t heads, uint32_t tokens) {
  return {32 * kHeadSimds, divide_up(heads, kHeadSimds), tokens};
}

// Of one KV head's keys and values, for kRunTokens tokens.
uint32_t run_bytes(const AttentionShape& shape) {
  const size_t head = shape.kv_type == KvType::bytes ? shape.head_dim + sizeof(float)
                                                     : shape.head_dim * sizeof(uint16_t);
  return 2 * head * kRunTokens;
}

std::string attention_kernel(std::string_view phase, const AttentionShape& shape) {
  return formatted("{}_attention_{}{}", phase, shape.kv_type == KvType::bytes ? "bytes_" : "",
                   shape.head_dim);
}

AttentionArgs attention_arguments(const Attention& layer, Rows projected, const KvWindow& window) {
  const AttentionShape& shape = layer.shape;
  return {
      .tokens = projected.count,
      .position = window.position,
      .start = window.start,
      .sliding_window = layer.sliding_window,
      .block_last = window.last_seen(layer, 0, projected.count),
      .query_heads = shape.query_heads,
      .kv_heads = shape.kv_heads,
      .head_dim = shape.head_dim,
      .rotary_dim = shape.rotary_dim,
      .adjacent_pairs = shape.pairs == RopePairs::adjacent,
      .gated = shape.gated,
      .width = projected.width,
      .page_offset = static_cast<uint32_t>(layer.page_offset / 16),
      .run_chunks = run_bytes(shape) / 16,
      .byte_codes = shape.kv_type == KvType::bytes,
      .norm_queries = layer.query_norm.weight != nullptr,
      .norm_keys = layer.key_norm.weight != nullptr,
      .query_epsilon = layer.query_norm.epsilon,
      .key_epsilon = layer.key_norm.epsilon,
      .rope_scale = layer.rope_scale,
      .score_scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(shape.head_dim))};
}

DeltaNetArgs delta_net_arguments(const DeltaNet& layer, Rows projected, StateUpdate update) {
  return {.tokens = projected.count,
          .key_heads = layer.shape.key_heads,
          .value_heads = layer.shape.value_heads,
          .tiled_heads = layer.shape.order == HeadOrder::tiled,
          .channels = layer.shape.channels(),
          .width = projected.width,
          .advance = update == StateUpdate::advance,
          .epsilon = layer.output_norm.epsilon};
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::shared_ptr<Device> device, Ledger& ledger, Autotuner autotuner)
      : device_(std::move(device)),
        ledger_(ledger),
        autotuning_(*this, *device_, std::move(autotuner)) {}

  std::string description() const override { return formatted("GPU ({})", device_->facts().name); }
  std::string numerics() const override {
    return formatted("gpu {}; {}; {}{}", kArithmetic, device_->facts().name,
                     device_->facts().driver, autotuning_.numerics());
  }
  uint32_t prefill_rows() const override { return 2048; }

  std::unique_ptr<Buffer> allocate(size_t bytes, Use use) override {
    return std::make_unique<DeviceBuffer>(*device_, bytes, ledger_.grant(use, bytes));
  }
  void upload(Slice to, const void* from) override { device_->upload(to, from); }
  void download(void* to, Slice from) override {
    wait([&] { device_->download(to, from); });
  }
  void copy(Slice to, Slice from) override {
    TOKSPUR_ASSERT(to.bytes == from.bytes);
    device_->copy(to, from);
  }
  void finish() override {
    wait([&] { device_->finish(); });
  }

  std::unique_ptr<Matrix> load_matrix(std::span<const Tensor> parts) override {
    return autotuning_.planned(PackedMatrix::stack(*this, parts));
  }
  std::unique_ptr<Matrix> load_gate_up(std::span<const Tensor> parts) override {
    return autotuning_.planned(PackedMatrix::gate_up(*this, parts));
  }

  size_t page_bytes(const AttentionShape& shape) const override {
    return size_t{run_bytes(shape)} * (kPageTokens / kRunTokens) * shape.kv_heads;
  }

  void embed(const Matrix& table, std::span<const Token> tokens, Rows x) override {
    const Slice ids = tokens_.reserve(tokens.size_bytes());
    upload(ids, tokens.data());
    embed_device_tokens(table, ids, x);
  }

  void embed_device_tokens(const Matrix& table, Slice tokens, Rows x) override {
    const MatrixPart& part = packed(table).parts().front();
    device_->run(formatted("embed_{}", part.coding.format->name),
                 {kEmbedThreads, divide_up(x.width / kUnitColumns, kEmbedThreads), x.count},
                 EmbedArgs{part.arguments, x.width},
                 {address_of(part.buffer), tokens.address, x.address});
  }

  void project(const Projection& projection, Rows x, Rows out, Phase phase) override {
    matmuls_.project(projection, x, out, phase);
  }

  void attend(const Attention& layer, Rows projected, const KvWindow& window, Rows x,
              Phase phase) override {
    const AttentionShape& shape = layer.shape;
    const uint32_t tokens = projected.count;
    const uint32_t columns = shape.query_heads * shape.head_dim;
    const GpuActivations mixed = matmuls_.mixed(tokens, columns);
    AttentionArgs arguments = attention_arguments(layer, projected, window);
    arguments.out_steps = mixed.steps;
    const void* pages = page_table(window.pages);
    const void* queries = rope_and_write_kv(layer, projected, arguments, pages);

    const uint32_t tiles = divide_up(tokens * (shape.query_heads / shape.kv_heads), kAttentionRows);
    if (phase == Phase::prefill) {
      const uint32_t groups = divide_up(tiles, kAttentionPrefillSimds);
      const uint32_t at_once = attention_groups_at_once(shape, window.position + tokens);
      for (; arguments.first_group < groups; arguments.first_group += at_once) {
        device_->run(attention_kernel("prefill", shape),
                     {32 * kAttentionPrefillSimds, shape.kv_heads,
                      std::min(at_once, groups - arguments.first_group), true},
                     arguments,
                     {queries, pages, projected.address, nullptr, nullptr, mixed.memory.address});
      }
    } else {
      const Rows sums = head_sums_.rows(tokens, columns * kAttentionSplits);
      const Rows weights = head_factors_.rows(tokens, 2 * shape.query_heads * kAttentionSplits);
      const std::initializer_list<const void*> buffers = {
          queries, pages, projected.address, sums.address, weights.address, mixed.memory.address};
      const uint32_t splits =
          std::min<uint32_t>(divide_up(window.position + tokens, kRunTokens), kAttentionSplits);
      // Some eight layers' attention would share a command buffer.
      const bool deep =
          8 * (4.0 * tokens * columns * window.position) > device_->facts().dispatch_flops;
      device_->run(
          attention_kernel("decode", shape),
          {32 * shape.head_dim / kAttentionDecodeDims, shape.kv_heads * tiles, splits, deep},
          arguments, buffers);
      device_->run("reduce_splits", {32 * kHeadSimds, columns / kAttentionDecodeDims, tokens},
                   arguments, buffers);
    }
    matmuls_.add(*layer.output, mixed, x, phase);
  }

  void store_keys(const Attention& layer, Rows projected, const KvWindow& window) override {
    rope_and_write_kv(layer, projected, attention_arguments(layer, projected, window),
                      page_table(window.pages));
  }

  void delta_net(const DeltaNet& layer, Rows projected, Slice state, StateUpdate update, Rows x,
                 Phase phase) override {
    const Rows outputs = head_outputs(layer, x.count);
    recur(layer, projected, state, update, outputs);
    add_gated_outputs(layer, projected, outputs, x, phase);
  }

  // Only the recurrence stops at the saves: the output product is slow on few rows.
  void delta_net_with_checkpoints(const DeltaNet& layer, Rows projected, Slice state,
                                  std::span<const StateCheckpoint> saves, Rows x,
                                  Phase phase) override {
    const Rows outputs = head_outputs(layer, x.count);
    between_checkpoints(state, saves, x.count, [&](uint32_t first, uint32_t rows) {
      recur(layer, projected.part(first, rows), state, StateUpdate::advance,
            outputs.part(first, rows));
    });
    add_gated_outputs(layer, projected, outputs, x, phase);
  }

  void commit(const DeltaNet& layer, Rows projected, Slice state) override {
    if (projected.count == 0) return;
    recur(layer, projected, state, StateUpdate::advance, head_outputs(layer, projected.count));
  }

  void feed_forward(const FeedForward& layer, Rows x, Phase phase) override {
    if (layer.experts) return moe_.add(layer, x, phase);
    const GpuActivations input = matmuls_.normalize(layer.norm, x);
    matmuls_.add(*layer.down, matmuls_.gate_up(*layer.gate_up, input, phase), x, phase);
  }

  void normalize(const Norm& norm, Rows x, Rows out, uint32_t column) override {
    matmuls_.normalize(norm, x, out, column);
  }
  void mix_taps(const TwoTaps& taps, Rows in, Rows out) override {
    mix_taps_on(*device_, taps, in, out);
  }
  void top_k(Rows logits, Slice tokens, Rows scores) override {
    choose_on(*device_, head_sums_, logits, tokens, scores);
  }

 private:
  template <class Waiting>
  void wait(const Waiting& waiting) try {
    waiting();
  } catch (const DeviceError&) {
    listed_pages_.clear();  // their upload may be among the work that was lost
    throw;
  }

  // Fills the pages, and returns the queries.
  const void* rope_and_write_kv(const Attention& layer, Rows projected, const AttentionArgs& a,
                                const void* pages) {
    TOKSPUR_ASSERT(listed_pages_.size() * kPageTokens >= size_t{a.position} + a.tokens);
    const void* queries =
        heads_.reserve(sizeof(uint16_t) * a.tokens * a.query_heads * a.head_dim).address;
    device_->run(
        "rope_and_write_kv", head_grid(a.query_heads + 2 * a.kv_heads, a.tokens), a,
        {projected.address, address_of(layer.query_norm.weight), address_of(layer.key_norm.weight),
         layer.inv_freq->all().address, pages, queries});
    return queries;
  }

  // The threadgroups down that one dispatch of prefill attention may have.
  uint32_t attention_groups_at_once(const AttentionShape& shape, uint32_t depth) const {
    const double flops = 4 * double{kAttentionPrefillSimds} * double{kAttentionRows} *
                         shape.kv_heads * shape.head_dim * depth;
    const DeviceFacts& gpu = device_->facts();
    return std::max(static_cast<uint32_t>(std::min(gpu.dispatch_flops / flops, 65535.0)),
                    divide_up(gpu.cores, shape.kv_heads));
  }

  // The pages' addresses on the device. All layers, and most steps, ask for the same list.
  const void* page_table(std::span<const Slice> pages) {
    const auto same = [](const Slice& page, const std::byte* listed) {
      return page.address == listed;
    };
    if (std::equal(pages.begin(), pages.end(), listed_pages_.begin(), listed_pages_.end(), same)) {
      return page_table_address_;
    }
    listed_pages_.clear();
    const Slice table = page_table_.reserve(sizeof(std::byte*) * std::bit_ceil(pages.size()));
    for (const Slice& page : pages) listed_pages_.push_back(page.address);
    upload(table.part(0, sizeof(std::byte*) * pages.size()),
           static_cast<const void*>(listed_pages_.data()));
    return page_table_address_ = table.address;
  }

  Rows head_outputs(const DeltaNet& layer, uint32_t tokens) {
    return head_sums_.rows(tokens, layer.shape.value_heads * kDeltaDim);
  }

  void add_gated_outputs(const DeltaNet& layer, Rows projected, Rows outputs, Rows x, Phase phase) {
    const GpuActivations mixed = matmuls_.mixed(outputs.count, outputs.width);
    DeltaNetArgs arguments = delta_net_arguments(layer, projected, StateUpdate::keep);
    arguments.out_steps = mixed.steps;
    device_->run("gate_heads", head_grid(layer.shape.value_heads, projected.count), arguments,
                 {projected.address, outputs.address, address_of(layer.output_norm.weight),
                  mixed.memory.address});
    matmuls_.add(*layer.output, mixed, x, phase);
  }

  // The convolution and the recurrence.
  void recur(const DeltaNet& layer, Rows projected, Slice state, StateUpdate update, Rows outputs) {
    const DeltaNetArgs arguments = delta_net_arguments(layer, projected, update);
    const DeltaNetShape& shape = layer.shape;
    const Rows convolved = heads_.rows(projected.count, shape.channels());
    const Rows gates = head_factors_.rows(projected.count, 4 * shape.value_heads);
    device_->run("convolve", head_grid(shape.channels() / kDeltaDim, projected.count), arguments,
                 {projected.address, state.address + shape.matrix_bytes(),
                  address_of(layer.convolution), address_of(layer.decay_rate),
                  address_of(layer.decay_bias), convolved.address, gates.address});
    device_->run(
        "recur",
        {kRecurrenceThreads, uint32_t{kDeltaDim} / kRecurrenceRows, shape.value_heads,
         projected.count > 8},
        arguments,
        {projected.address, convolved.address, gates.address, state.address, outputs.address});
  }

  std::shared_ptr<Device> device_;
  Ledger& ledger_;
  Autotuning autotuning_;
  Matmuls matmuls_{*this, *device_};
  GpuMoe moe_{*this, *device_, matmuls_};
  Scratch tokens_{*this};
  // Both kinds of mixer use these three: for their prepared input, their sums, and the factors
  // that go with each head.
  Scratch heads_{*this};
  Scratch head_sums_{*this};
  Scratch head_factors_{*this};
  Scratch page_table_{*this};
  std::vector<const std::byte*> listed_pages_;
  const void* page_table_address_ = nullptr;
};

}  // namespace

std::unique_ptr<Backend> make_gpu_backend(std::unique_ptr<Device> device, Ledger& ledger,
                                          Autotuner autotuner) {
  return std::make_unique<GpuBackend>(std::move(device), ledger, std::move(autotuner));
}

std::unique_ptr<Backend> make_gpu_backend(Device& device, Ledger& ledger, Autotuner autotuner) {
  return std::make_unique<GpuBackend>(std::shared_ptr<Device>(&device, [](Device*) {}), ledger,
                                      std::move(autotuner));
}

}  // namespace tokspur
