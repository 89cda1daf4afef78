// The operators that a model is made of. Tiling, fusion and scratch memory stay below this line.
//
// Every back end keeps one promise: the bytes of an output row depend on the weights, on that row
// and on the rows before it. They never depend on how many rows share the call, on where earlier
// calls were cut, or on the thread count. A GPU's bytes may also depend on the Phase.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "backend/buffer.h"
#include "backend/layers.h"
#include "base/token.h"
#include "formats/tensor.h"
#include "memory/ledger.h"

namespace tokspur {

// Prefill reads text that is known. Decode generates or verifies, kMaxDecodeRows rows at most.
enum class Phase : uint8_t { prefill, decode };
inline constexpr uint32_t kMaxDecodeRows = 64;

// Where a call's rows stand in a sequence. Page i holds positions from i * kPageTokens on, for all
// attention layers, and the pages cover every row of the call.
struct KvWindow {
  std::span<const Slice> pages;
  uint32_t position = 0;  // of the first row
  uint32_t start = 0;     // no row sees the positions before it; at most `position`

  // The first and the last position that one of a call's `rows` sees.
  uint32_t first_seen(const Attention& layer, uint32_t row) const {
    return std::max(start, position + row + 1 - std::min(position + row + 1, layer.sliding_window));
  }
  uint32_t last_seen(const Attention& layer, uint32_t row, uint32_t rows) const {
    return position + (layer.non_causal ? rows - 1 : row);
  }
};

// Whether a recurrent state moves past the rows of a call.
enum class StateUpdate : uint8_t { advance, keep };

// A copy of a recurrent state as it stands after the first `rows` rows of a call.
struct StateCheckpoint {
  uint32_t rows = 0;
  Slice to;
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

inline constexpr uint32_t kMaxTopLogits = 64;
inline constexpr float kLargestScore = 3e38F;

// Used from one thread at a time. Operators take effect in the order of their calls, but may
// return before they have run: download() and finish() wait, and report a failed device.
// Allocations are granted by the ledger, and throw MemoryError when refused.
class Backend {
 public:
  virtual ~Backend() = default;

  // For people: "CPU (AVX2, 2 threads)".
  virtual std::string description() const = 0;
  // Differs between any two back ends, or versions of one, whose pages or states could differ for
  // the same weights and tokens. Whoever changes a kernel's rounding or a layout changes this too.
  virtual std::string numerics() const = 0;
  // The row count at which prefill has reached its full speed.
  virtual uint32_t prefill_rows() const = 0;

  // Memory. New buffers are zeroed and aligned to 64 bytes.
  virtual std::unique_ptr<Buffer> allocate(size_t bytes, Use use) = 0;
  virtual void upload(Slice to, const void* from) = 0;
  virtual void download(void* to, Slice from) = 0;
  virtual void copy(Slice to, Slice from) = 0;
  virtual void finish() = 0;

  // Weights are repacked into the back end's memory; the tensors are not needed afterwards. Any
  // row count is served, and any column count that is a multiple of 32.
  //
  // The rows of all parts, in order. Parts have the same columns, and may differ in type.
  virtual std::unique_ptr<Matrix> load_matrix(std::span<const Tensor> parts) = 0;
  // For FeedForward alone: a gate and an up matrix or, for Experts, all gates and then all ups.
  // They have one shape. The gates have one type, as have the ups. The result has the rows of the
  // gates.
  virtual std::unique_ptr<Matrix> load_gate_up(std::span<const Tensor> parts) = 0;

  // What one layer takes of each KV page: a multiple of 64 bytes, in the back end's own layout.
  virtual size_t page_bytes(const AttentionShape& shape) const = 0;

  // x[i] = table[tokens[i]], for a table of one part.
  virtual void embed(const Matrix& table, std::span<const Token> tokens, Rows x) = 0;

  // out = matrix * N(x) + bias.
  virtual void project(const Projection& projection, Rows x, Rows out, Phase phase) = 0;

  // Stores the rows' keys and values in the pages, then adds the layer's output to x. It changes
  // nothing before window.position, and what the pages hold from there on has no effect: to drop
  // rejected rows, call again from an earlier position. `projected` is left as it was.
  virtual void attend(const Attention& layer, Rows projected, const KvWindow& window, Rows x,
                      Phase phase) = 0;

  // Steps the recurrence from `state` over the rows and adds the layer's output to x.
  // `projected` is left as it was.
  virtual void delta_net(const DeltaNet& layer, Rows projected, Slice state, StateUpdate update,
                         Rows x, Phase phase) = 0;

  // delta_net that advances, and also makes the `saves`, given in the order of their rows.
  virtual void delta_net_with_checkpoints(const DeltaNet& layer, Rows projected, Slice state,
                                          std::span<const StateCheckpoint> saves, Rows x,
                                          Phase phase) {
    between_checkpoints(state, saves, x.count, [&](uint32_t first, uint32_t rows) {
      delta_net(layer, projected.part(first, rows), state, StateUpdate::advance,
                x.part(first, rows), phase);
    });
  }

  // Moves `state` past the rows, to the very bytes that delta_net would leave when decoding them.
  // Verification runs with StateUpdate::keep, then commits the rows that it accepted.
  virtual void commit(const DeltaNet& layer, Rows projected, Slice state) = 0;

  // Adds the layer's output to x.
  virtual void feed_forward(const FeedForward& layer, Rows x, Phase phase) = 0;

  // For drafts.
  //
  // Stores the rows' keys and values as attend() would, and does no more.
  virtual void store_keys(const Attention& layer, Rows projected, const KvWindow& window) = 0;
  // Puts N(x) in `out` from `column` on, which is a multiple of 32. The two do not overlap.
  virtual void normalize(const Norm& norm, Rows x, Rows out, uint32_t column) = 0;
  virtual void mix_taps(const TwoTaps& taps, Rows in, Rows out) = 0;
  // Lists each row's scores.width highest logits, up to kMaxTopLogits, with their Tokens. The best
  // comes first and, of equal ones, the lowest token. Scores are held within kLargestScore of
  // zero, and a NaN counts as that largest.
  virtual void top_k(Rows logits, Slice tokens, Rows scores) = 0;
  // embed() for tokens in the back end's memory, which spares a wait for top_k().
  virtual void embed_device_tokens(const Matrix& table, Slice tokens, Rows x) = 0;

 protected:
  // Calls advance(first, rows) for each stretch of rows, and makes the save that follows it.
  template <class Advance>
  void between_checkpoints(Slice state, std::span<const StateCheckpoint> saves, uint32_t rows,
                           const Advance& advance) {
    uint32_t done = 0;
    for (const StateCheckpoint& save : saves) {
      if (save.rows > done) advance(done, save.rows - done);
      done = save.rows;
      copy(save.to, state);
    }
    if (rows > done) advance(done, rows - done);
  }
};

}  // namespace tokspur
