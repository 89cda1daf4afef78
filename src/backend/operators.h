// The operators from which a model writes its layers. Tiling and scratch memory stay below them.
//
// Every back end keeps one promise: the bytes of an output row depend on the weights, on that row
// and on the rows before it in its sequence. They never depend on how many rows or which other
// sequences share the call, on where earlier calls were cut, or on the thread count. A GPU's bytes
// may also depend on the Phase.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "backend/buffer.h"
#include "backend/layers.h"
#include "backend/pass.h"
#include "base/token.h"

namespace tokspur {

// Rows that an operator has left for one matrix, rounded and laid out as the back end's matmul
// reads them. They last until the next operator that gives Activations, or moe().
struct Activations {
  Slice memory;
  uint32_t tokens = 0;
  uint32_t columns = 0;
};

// A matmul's prologue: its input is N(x).
struct Normed {
  const Norm& norm;
  Rows x;
};

using MatmulInput = std::variant<Normed, Activations>;

// What becomes of a matmul's result.
struct Epilogue {
  Rows out;
  const Buffer* bias = nullptr;
  bool adds = false;
  // If given, the next matmul of Normed rows, or moe(), takes this norm of all of `out` in the same
  // phase, and nothing changes `out` before that. A GPU then rounds that norm differently. It is
  // not for a matmul of Normed rows.
  const Norm* next_norm = nullptr;

  // out = result + bias
  static Epilogue store(Rows out, const Buffer* bias = nullptr) { return {out, bias}; }
  // out += result
  static Epilogue add_to(Rows out, const Norm* next_norm = nullptr) {
    return {out, nullptr, true, next_norm};
  }
};

// A convolution down the rows of one call, on either side of a block draft's sublayer:
//
//   K(y)[i] = the sum over taps t = 0, 1 of (base[side][t] + factors[i][side][t]) * y[i - t]
//
// with zeros before the first row. A factor serves kGroup neighbouring channels.
struct TwoTaps {
  static constexpr uint32_t kGroup = 16;
  // Sublayers add to their input, so the way out first takes off what went in.
  enum class Side : uint8_t {
    entering,  // out = entered = K(in)
    leaving,   // out += K(in - entered)
  };

  Side side = Side::entering;
  const float* base = nullptr;  // [side][tap][channel]
  Rows factors;                 // [row][side][tap][channel / kGroup]
  Rows entered;
};

// The residual streams of a pass. A sublayer's output joins them as the next one's input is mixed.
struct Streams {
  Rows all;              // [row][stream][hidden]
  Rows output;           // [row][hidden]
  Rows weights;          // [row][stream], of `output`; without them, each is 1
  bool pending = false;  // whether `all` still lacks that output
};

inline constexpr uint32_t kMaxTopLogits = 64;
inline constexpr float kLargestScore = 3e38F;

// An operator whose scratch memory must grow throws MemoryError if the ledger refuses.
class Operators {
 public:
  virtual ~Operators() = default;

  // x[i] = table[tokens[i]], for a table of one part.
  virtual void embed(const Matrix& table, std::span<const Token> tokens, Rows x) = 0;
  // The same for tokens in the back end's memory, which spares a wait for top_k().
  virtual void embed_device_tokens(const Matrix& table, Slice tokens, Rows x) = 0;

  // An epilogue that stores may take only the first rows of a matrix of one part, in a multiple of
  // 32. The other rows are then not read.
  virtual void matmul(const Matrix& matrix, const MatmulInput& in, const Epilogue& to,
                      Phase phase) = 0;
  // A matmul whose epilogue is activation(gate * in) * (up * in), for the matrix `next`.
  virtual Activations gated_matmul(const Matrix& gate_up, const Normed& in, const Matrix& next,
                                   Phase phase) = 0;
  // out = matrix * N(x) + bias.
  void project(const Projection& projection, Rows x, Rows out, Phase phase) {
    matmul(*projection.matrix, Normed{projection.norm, x},
           Epilogue::store(out, projection.bias.get()), phase);
  }
  // The weighted outputs of the layer's experts for N(x). The epilogue adds, and may add to x.
  virtual void moe(const FeedForward& layer, Rows x, const Epilogue& to, Phase phase) = 0;

  // The mixers take their projected rows, which they leave as they were, and give the input of
  // layer.output.
  //
  // Stores each segment's keys and values in its pages, and attends. It changes nothing before the
  // segment's position, and what the pages hold from there on has no effect: to drop rejected rows,
  // call again from an earlier position.
  virtual Activations attention(const Attention& layer, Rows projected, const Pass& pass) = 0;
  // Stores the keys and values as attention() would, and does no more.
  virtual void write_kv(const Attention& layer, Rows projected, const Pass& pass) = 0;
  // Steps each segment's recurrence over its rows. The layer's bytes start at `state_offset` in
  // each state and checkpoint.
  virtual Activations delta_net(const DeltaNet& layer, Rows projected, const Pass& pass,
                                size_t state_offset) = 0;
  // Moves one layer's `state` past the rows, to the very bytes that delta_net() would leave when
  // decoding them. Verification runs with StateUpdate::keep, then commits the rows it accepted.
  virtual void commit(const DeltaNet& layer, Rows projected, Slice state) = 0;

  // Adds the pending output, and gives the next sublayer's input. That is read-only, and lasts
  // until the next call. If the mix has `inject`, this then sets the weights and zeroes the output,
  // which the sublayer adds to and which is pending.
  virtual Rows mix_streams(const StreamMix& mix, Streams& streams, Phase phase) = 0;
  // Adds the pending output, if there is one, with the very bytes that mix_streams() would leave.
  virtual void inject(Streams& streams) = 0;
  // out = N(all), for each stream alone. The two do not overlap.
  virtual void normalize_streams(const Norm& norm, uint32_t streams, Rows all, Rows out) = 0;
  // Puts the mean of the streams in `out` from `column` on, which is a multiple of 32.
  virtual void average_streams(Rows all, uint32_t streams, Rows out, uint32_t column) = 0;
  // Adds to the streams, and leaves the convolution's `inputs`, which have their shape. States are
  // as for delta_net().
  virtual void ngram(const NgramLayer& layer, Rows projected, Rows streams, Rows inputs,
                     const Pass& pass, size_t state_offset) = 0;
  // Moves the layer's `state` past those inputs.
  virtual void commit_ngram(const NgramLayer& layer, Rows inputs, Slice state) = 0;

  // sum += N(x), for a norm that follows its sublayer. The two do not overlap.
  virtual void add_norm(const Norm& norm, Rows x, Rows sum) = 0;
  // Puts N(x) in `out` from `column` on, which is a multiple of 32. The two do not overlap.
  virtual void normalize(const Norm& norm, Rows x, Rows out, uint32_t column) = 0;
  // x = factor * x and then, unless `cap` is 0, the soft cap x = cap * tanh(x / cap).
  virtual void rescale(Rows x, float factor, float cap) = 0;
  virtual void mix_taps(const TwoTaps& taps, Rows in, Rows out) = 0;
  // Lists each row's scores.width highest logits, up to kMaxTopLogits, with their Tokens. The best
  // comes first and, of equal ones, the lowest token. Scores are held within kLargestScore of
  // zero, and a NaN counts as that largest.
  virtual void top_k(Rows logits, Slice tokens, Rows scores) = 0;
};

}  // namespace tokspur
