#include "backend/gpu/gpu_backend.h"

#include <algorithm>
#include <utility>

#include "backend/gpu/attention.h"
#include "backend/gpu/autotuning.h"
#include "backend/gpu/delta_net.h"
#include "backend/gpu/drafting.h"
#include "backend/gpu/gpu_vision.h"
#include "backend/gpu/kernels/params.h"
#include "backend/gpu/matmuls.h"
#include "backend/gpu/moe.h"
#include "backend/gpu/packed_matrix.h"
#include "backend/gpu/streams.h"
#include "backend/scratch.h"
#include "base/error.h"
#include "base/format.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

// Names the kernels' rounding and their layout of pages and states. Changing it retires users' disk
// caches, so change it only with those; bench/upgrade.py tells.
constexpr std::string_view kArithmetic = "6c2f9a41d07be358";

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(Device& device, size_t bytes, Use use, Ledger::Grant grant)
      : Buffer(device.allocate(bytes, use)), device_(device), grant_(std::move(grant)) {}
  ~DeviceBuffer() override { device_.release(all()); }

 private:
  Device& device_;
  Ledger::Grant grant_;
};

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
  bool has(Feature /*feature*/) const override { return true; }

  std::unique_ptr<Buffer> allocate(size_t bytes, Use use) override {
    return std::make_unique<DeviceBuffer>(*device_, bytes, use, ledger_.grant(use, bytes));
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
    return autotuning_.configured(PackedMatrix::stack(*this, *device_, parts));
  }
  std::unique_ptr<Matrix> load_gate_up(std::span<const Tensor> parts) override {
    return autotuning_.configured(PackedMatrix::gate_up(*this, *device_, parts));
  }

  std::unique_ptr<VisionOperators> vision_operators() override {
    return make_gpu_vision(*this, *device_, autotuning_);
  }

  size_t page_bytes(const AttentionShape& shape) const override {
    return GpuAttention::page_bytes(shape);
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
                 {part.buffer->all().address, tokens.address, x.address});
  }

  void matmul(const Matrix& matrix, const MatmulInput& in, const Epilogue& to,
              Phase phase) override {
    const Normed* normed = std::get_if<Normed>(&in);
    TOKSPUR_ASSERT(normed == nullptr || to.next_norm == nullptr);
    matmuls_.matmul(
        matrix, normed != nullptr ? matmuls_.normalize(*normed) : Inputs{std::get<Activations>(in)},
        to, phase);
  }

  Activations gated_matmul(const Matrix& gate_up, const Normed& in, const Matrix& /*next*/,
                           Phase phase) override {
    return matmuls_.gate_up(gate_up, matmuls_.normalize(in), phase);
  }

  void moe(const FeedForward& layer, Rows x, const Epilogue& to, Phase phase) override {
    moe_.add(layer, x, to, phase);
  }

  Activations attention(const Attention& layer, Rows projected, const Pass& pass) override {
    const Activations mixed =
        matmuls_.mixed(projected.count, layer.shape.query_heads * layer.shape.head_dim);
    attention_.attend(layer, projected, pass, mixed);
    return mixed;
  }

  void write_kv(const Attention& layer, Rows projected, const Pass& pass) override {
    attention_.write_kv(layer, projected, pass);
  }

  Activations delta_net(const DeltaNet& layer, Rows projected, const Pass& pass,
                        size_t state_offset) override {
    const Activations mixed = matmuls_.mixed(projected.count, layer.shape.value_heads * kDeltaDim);
    const uint32_t longest = std::ranges::max_element(pass.segments, {}, &PassSegment::rows)->rows;
    DeltaNetCall call(*device_, mixer_scratch_, layer, projected, longest, mixed);
    for (const PassSegment& segment : pass.segments) {
      between_checkpoints(layer, segment, state_offset,
                          [&](uint32_t first, uint32_t rows, Slice state) {
                            call.step(first, rows, state, segment.update);
                            // A checkpoint is copied as soon as its stretch has been given, so that
                            // one cannot wait.
                            if (!segment.checkpoints.empty()) call.flush();
                          });
    }
    call.finish();
    return mixed;
  }

  void commit(const DeltaNet& layer, Rows projected, Slice state) override {
    DeltaNetCall call(*device_, mixer_scratch_, layer, projected, projected.count, {});
    call.step(0, projected.count, state, StateUpdate::advance);
    call.flush();
  }

  Rows mix_streams(const StreamMix& mix, Streams& streams, Phase phase) override {
    return streams_.mix(mix, streams, phase);
  }
  void inject(Streams& streams) override { streams_.inject(streams); }
  void normalize_streams(const Norm& norm, uint32_t streams, Rows all, Rows out) override {
    streams_.normalize(norm, streams, all, out);
  }
  void average_streams(Rows all, uint32_t streams, Rows out, uint32_t column) override {
    streams_.average(all, streams, out, column);
  }

  void ngram(const NgramLayer& layer, Rows projected, Rows streams, Rows inputs, const Pass& pass,
             size_t state_offset) override {
    streams_.gate_ngram(layer, projected, streams, inputs);
    for (const PassSegment& segment : pass.segments) {
      between_checkpoints(layer, segment, state_offset,
                          [&](uint32_t first, uint32_t rows, Slice state) {
                            streams_.convolve_ngram(layer, inputs.part(first, rows), state,
                                                    streams.part(first, rows));
                            if (segment.update == StateUpdate::advance)
                              commit_ngram(layer, inputs.part(first, rows), state);
                          });
    }
  }
  void commit_ngram(const NgramLayer& layer, Rows inputs, Slice state) override {
    streams_.advance_ngram(layer, inputs, state);
  }

  void add_norm(const Norm& norm, Rows x, Rows sum) override {
    matmuls_.normalize({norm, x}, Epilogue::add_to(sum), 0);
  }
  void normalize(const Norm& norm, Rows x, Rows out, uint32_t column) override {
    matmuls_.normalize({norm, x}, Epilogue::store(out), column);
  }
  void rescale(Rows x, float factor, float cap) override {
    device_->run("rescale_rows", {kRescaleThreads, divide_up(x.width, kRescaleThreads), x.count},
                 RescaleArgs{x.width, factor, cap}, {x.address});
  }
  void mix_taps(const TwoTaps& taps, Rows in, Rows out) override {
    mix_taps_on(*device_, taps, in, out);
  }
  void top_k(Rows logits, Slice tokens, Rows scores) override {
    top_k_on(*device_, mixer_scratch_.sums, logits, tokens, scores);
  }

 private:
  template <class Waiting>
  void wait(const Waiting& waiting) try {
    waiting();
  } catch (const DeviceError&) {
    attention_.forget_uploads();
    mixer_scratch_.readers.release();
    throw;
  }

  std::shared_ptr<Device> device_;
  Ledger& ledger_;
  Autotuning autotuning_;
  Matmuls matmuls_{*this, *device_};
  GpuMoe moe_{*this, *device_, matmuls_};
  Scratch tokens_{*this};
  MixerScratch mixer_scratch_{*this};
  GpuAttention attention_{*this, *device_, mixer_scratch_};
  GpuStreams streams_{*this, *device_, matmuls_, mixer_scratch_};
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
