#include "backend/gpu/streams.h"

#include <string>
#include <utility>

#include "base/error.h"

namespace tokspur {
namespace {

static_assert(kMostStreams == StreamMix::kMaxStreams && kStreamStatistics > int{kMostStreams});

// As STREAM_BUFFERS lists them.
struct StreamBuffers {
  Streams streams;
  const void* norm_weight = nullptr;
  const void* statistics = nullptr;
  const void* operand = nullptr;
  const void* out = nullptr;
  const void* activations = nullptr;

  template <class Args, class... More>
  void run(Device& device, std::string_view kernel, Grid grid, const Args& arguments,
           More... more) const {
    device.run(kernel, grid, arguments,
               {streams.all.address, streams.output.address, streams.weights.address, norm_weight,
                statistics, operand, out, activations, more...});
  }
};

// A thread for every four of so many columns, which moves so many bytes for each column.
Grid quad_grid(uint32_t columns, uint32_t tokens, double bytes) {
  return {kStreamThreads,
          divide_up(columns / 4, kStreamThreads),
          tokens,
          false,
          {.bytes = bytes * columns * tokens}};
}

// The kernel that does all that follows `down`, or nothing if there is none for this mix.
std::string fused_kernel(const StreamMix& mix) {
  const std::span<const MatrixPart> parts = packed(*mix.up).parts();
  if (parts.size() > 1 || parts[0].arguments.steps > kFusedSteps || mix.streams > kFusedStreams)
    return {};
#define FUSED_KERNEL(fused) \
  if (parts[0].coding.format->name == #fused) return "mix_streams_" #fused;
  FUSED_STREAM_FORMATS(FUSED_KERNEL)
#undef FUSED_KERNEL
  return {};
}

NgramArgs ngram_arguments(const NgramLayer& layer, uint32_t tokens) {
  const NgramShape& shape = layer.shape;
  return {.tokens = tokens,
          .hidden = shape.hidden,
          .channels = shape.channels(),
          .taps = shape.taps,
          .dilation = shape.dilation,
          .history = shape.history(),
          .key_epsilon = layer.key_norm.epsilon,
          .query_epsilon = layer.query_norm.epsilon,
          .convolution_epsilon = layer.convolution_norm.epsilon};
}

}  // namespace

Rows GpuStreams::mix(const StreamMix& mix, Streams& streams, Phase phase) {
  const uint32_t tokens = streams.all.count;
  const uint32_t width = streams.all.width;
  StreamArgs a{.streams = mix.streams,
               .hidden = mix.hidden(),
               .rank = mix.down->rows(),
               .pending = streams.pending,
               .weighted = streams.weights.count > 0,
               .injected = mix.inject != nullptr ? mix.streams : 0,
               .epsilon = mix.norm.epsilon};
  const Rows low = scratch_.heads.rows(tokens, a.rank);
  StreamBuffers in{streams, address_or_null(mix.norm.weight),
                   scratch_.factors.rows(tokens * a.streams, kStreamStatistics).address};
  const auto set = [&](const void* operand, const Activations& activations) {
    in.operand = operand;
    in.activations = activations.memory.address;
    a.steps = steps_of(activations);
    return activations;
  };

  const Activations normed = set(address_or_null(mix.inject), activations_.reserve(tokens, width));
  in.run(device_, "enter_streams",
         {kStreamThreads,
          a.streams,
          tokens,
          false,
          {2.0 * a.injected * width * tokens, 11.0 * width * tokens}},
         a);
  matmuls_.matmul(*mix.down, {normed}, Epilogue::store(low), phase);
  streams.pending = mix.inject != nullptr;

  const Matmuls::Prepared x = matmuls_.prepare_input(tokens, a.hidden);
  in.out = x.rows.address;
  if (const std::string kernel = fused_kernel(mix); phase == Phase::decode && !kernel.empty()) {
    const MatrixPart& up = packed(*mix.up).parts().front();
    set(low.address, x.rounded);
    in.run(device_, kernel,
           {32 * kFusedStreams,
            a.hidden / kTileRows,
            divide_up(tokens, 8),
            false,
            {2.0 * tokens * width * a.rank,
             static_cast<double>(mix.up->bytes()) + 6.0 * tokens * width}},
           MixStreamsArgs{a, {.weights = up.arguments, .tiles = up.tiles, .tokens = tokens}},
           up.buffer->all().address);
    return x.rows;
  }
  const Activations activated = set(low.address, activations_.reserve(tokens, a.rank));
  in.run(device_, "activate_streams", quad_grid(a.rank, tokens, 6), a);
  const Rows gates = scratch_.sums.rows(tokens, width);
  matmuls_.matmul(*mix.up, {activated}, Epilogue::store(gates), phase);
  set(gates.address, x.rounded);
  in.run(device_, "finish_streams", quad_grid(a.hidden, tokens, 8.0 * a.streams + 10), a);
  return x.rows;
}

void GpuStreams::inject(Streams& streams) {
  if (!std::exchange(streams.pending, false)) return;
  const uint32_t hidden = streams.output.width;
  StreamBuffers{streams}.run(device_, "inject_streams",
                             quad_grid(streams.all.width, streams.all.count, 9),
                             StreamArgs{.streams = streams.all.width / hidden,
                                        .hidden = hidden,
                                        .weighted = streams.weights.count > 0});
}

void GpuStreams::normalize(const Norm& norm, uint32_t streams, Rows all, Rows out) {
  StreamBuffers{.streams = {all}, .norm_weight = address_or_null(norm.weight), .out = out.address}
      .run(device_, "enter_streams",
           {kStreamThreads, streams, all.count, false, {.bytes = 8.0 * all.count * all.width}},
           StreamArgs{.streams = streams,
                      .hidden = all.width / streams,
                      .out_stride = out.width,
                      .epsilon = norm.epsilon});
}

void GpuStreams::average(Rows all, uint32_t streams, Rows out, uint32_t column) {
  const uint32_t hidden = all.width / streams;
  TOKSPUR_ASSERT(out.count == all.count && column + hidden <= out.width);
  StreamBuffers{.streams = {all}, .out = out.address + column}.run(
      device_, "average_streams", quad_grid(hidden, all.count, 4.0 * streams + 4),
      StreamArgs{.streams = streams, .hidden = hidden, .out_stride = out.width});
}

void GpuStreams::gate_ngram(const NgramLayer& layer, Rows projected, Rows streams, Rows inputs) {
  device_.run("gate_ngram",
              {kStreamThreads,
               layer.shape.streams,
               streams.count,
               false,
               {.bytes = 17.0 * streams.count * streams.width}},
              ngram_arguments(layer, streams.count),
              {projected.address, address_or_null(layer.key_norm.weight),
               address_or_null(layer.query_norm.weight),
               address_or_null(layer.convolution_norm.weight), streams.address, inputs.address});
}

void GpuStreams::convolve_ngram(const NgramLayer& layer, Rows inputs, Slice state, Rows streams) {
  device_.run("convolve_ngram", quad_grid(inputs.width, inputs.count, 12),
              ngram_arguments(layer, inputs.count),
              {state.address, inputs.address, address_or_null(layer.convolution), streams.address});
}

void GpuStreams::advance_ngram(const NgramLayer& layer, Rows inputs, Slice state) {
  device_.run("advance_ngram", quad_grid(inputs.width, 1, 8.0 * layer.shape.history()),
              ngram_arguments(layer, inputs.count),
              {state.address, inputs.address, nullptr, nullptr});
}

}  // namespace tokspur
