// The weights and shapes that operators take. Model families differ in this data, not in code.
// Every Buffer here holds float32 values, with the quirks of their file format already undone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "backend/buffer.h"

namespace tokspur {

enum class Activation : uint8_t {
  silu,
  gelu,  // its tanh form: x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3))
};

// Weights [rows][columns] in whatever layout the back end that loaded them reads fastest.
class Matrix {
 public:
  virtual ~Matrix() = default;
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;

  uint32_t rows() const { return rows_; }
  uint32_t columns() const { return columns_; }
  size_t bytes() const { return bytes_; }  // read by one matmul

  Activation activation = Activation::silu;  // of the gates, if it is from load_gate_up()

 protected:
  Matrix(uint32_t rows, uint32_t columns, size_t bytes)
      : rows_(rows), columns_(columns), bytes_(bytes) {}

 private:
  uint32_t rows_;
  uint32_t columns_;
  size_t bytes_;
};

// N(x) = weight * x / sqrt(mean(x^2) + epsilon), or x itself if the weight is null.
struct Norm {
  std::unique_ptr<Buffer> weight;
  float epsilon = 0;
};

// matrix * N(x) + bias: the way into a mixer, and the output head.
struct Projection {
  Norm norm;
  std::shared_ptr<const Matrix> matrix;  // a tied head shares the embedding's
  std::unique_ptr<Buffer> bias;          // [matrix->rows()], or null
};

// What the routing weights are proportional to.
enum class Scoring : uint8_t { softmax, sigmoid };  // exp(logit), or sigmoid(logit)

// A mixture of experts. A row takes the `used` experts with the highest logits of the router (of
// equal ones, the first), and weighs their outputs by their scores, divided by the sum of those.
struct Experts {
  static constexpr uint32_t kMaxCount = 512;
  static constexpr uint32_t kMaxTopK = 16;

  uint32_t count = 0;
  uint32_t used = 0;
  // [count][hidden]. It may have one more row, whose sigmoid weighs the shared expert. Without that
  // row, a shared expert has the weight 1.
  std::unique_ptr<Matrix> router;
  std::unique_ptr<Matrix> gate_up;  // [count * width][hidden], from MatrixLoader::load_gate_up
  std::unique_ptr<Matrix> down;     // [count * hidden][width], of one type
  Scoring scoring = Scoring::softmax;
  Norm router_norm;                // if it has a weight, the router reads it and not the layer's
  std::unique_ptr<Buffer> scales;  // [count] factors of the routing weights, or null

  uint32_t width() const { return down->columns(); }
};

// down * (activation(gate * N(x)) * (up * N(x))), or a weighted sum of such experts.
struct FeedForward {
  Norm norm;
  // With experts, these two are the shared expert, or null.
  std::unique_ptr<Matrix> gate_up;  // from MatrixLoader::load_gate_up
  std::unique_ptr<Matrix> down;
  std::optional<Experts> experts;

  const Norm& router_norm() const {
    return experts && experts->router_norm.weight != nullptr ? experts->router_norm : norm;
  }
};

inline constexpr uint32_t kPageTokens = 64;

// Which two of a head's dimensions rotate together, for frequency j.
enum class RopePairs : uint8_t {
  halves,    // (j, j + rotary_dim / 2)
  adjacent,  // (2j, 2j + 1)
};

// How keys (once rotated) and values are stored.
enum class KvType : uint8_t {
  floats,  // the back end's own, of 16 bits or more
  // For each head of each token: scale = max |x| / 127 as float32, and x / scale to the nearest
  // integer.
  bytes,
};

// Sparse attention. Each *block* of kBlockTokens positions has an index key: the mean of their raw
// keys, normalised, and then rotated like the attention's heads, as at the block's first position.
// A row gives each complete block the score sum(max(0, query . key)) over its index queries. It
// sees the best budget / kBlockTokens of them (of equal ones, the earliest), and the positions
// after the last complete block. A block has only its positions from PassSegment::start on.
struct IndexShape {
  static constexpr uint32_t kBlockTokens = 4;
  static constexpr uint32_t kMaxHeadDim = 256;  // also of the attention's own heads

  uint32_t heads = 0;     // of queries; none if attention is dense
  uint32_t head_dim = 0;  // a multiple of 32, and at least the attention's rotary_dim
  uint32_t budget = 0;    // a multiple of kBlockTokens

  uint32_t best_blocks() const { return budget / kBlockTokens; }
};

struct AttentionShape {
  uint32_t query_heads = 0;
  uint32_t kv_heads = 0;    // query head h reads KV head h / (query_heads / kv_heads)
  uint32_t head_dim = 0;    // 64, 128, 256 or 512
  uint32_t rotary_dim = 0;  // the first dimensions of a head; the rest do not rotate
  RopePairs pairs = RopePairs::halves;
  bool gated = false;  // each query head is followed by head_dim values of output gate
  KvType kv_type = KvType::floats;
  // A sparse layer is causal, and has no window, sinks or value norm.
  IndexShape index;

  bool sparse() const { return index.heads > 0; }

  // A projected row is [queries (with gates)][keys][values][index queries][raw index key].
  uint32_t query_stride() const { return gated ? 2 * head_dim : head_dim; }
  uint32_t keys_at() const { return query_heads * query_stride(); }
  uint32_t values_at() const { return keys_at() + kv_heads * head_dim; }
  uint32_t index_queries_at() const { return values_at() + kv_heads * head_dim; }
  uint32_t index_key_at() const { return index_queries_at() + index.heads * index.head_dim; }
  uint32_t projected_width() const { return index_key_at() + index.head_dim; }
};

// Softmax attention with scale 1 / sqrt(head_dim).
struct Attention {
  AttentionShape shape;
  Norm query_norm;  // over one head, before rotation
  Norm key_norm;
  // [rotary_dim / 2] radians per position. The angle is the float32 product with the position.
  // They are all zero in a layer that does not rotate.
  std::shared_ptr<const Buffer> inv_freq;
  float rope_scale = 1;  // YaRN's attention factor, which multiplies the dimensions that rotate
  std::unique_ptr<Matrix> output;
  size_t page_offset = 0;  // where this layer's Backend::page_bytes start in every KV page
  // A row sees at most this many positions up to its own.
  uint32_t sliding_window = INT32_MAX;
  // Whether it also sees the later rows of its call, and so depends on how calls are cut.
  bool non_causal = false;
  // [query_heads], or null: one more score in each head's softmax, which is not scaled and has no
  // value.
  std::unique_ptr<Buffer> sinks;
  Norm value_norm;  // over one head, before it is stored
  Norm index_query_norm;
  Norm index_key_norm;
};

// Which key head a value head h reads.
enum class HeadOrder : uint8_t {
  grouped,  // h / (value_heads / key_heads)
  tiled,    // h % key_heads
};

struct DeltaNetShape {
  static constexpr uint32_t kHeadDim = 128;  // of keys and of values
  static constexpr uint32_t kTaps = 4;       // of the convolution

  uint32_t key_heads = 0;
  uint32_t value_heads = 0;
  HeadOrder order = HeadOrder::grouped;

  // A projected row is [q][k][v][z][a][b]; the convolution runs over the channels of q, k and v.
  uint32_t channels() const { return (2 * key_heads + value_heads) * kHeadDim; }
  uint32_t z_at() const { return channels(); }
  uint32_t a_at() const { return z_at() + value_heads * kHeadDim; }
  uint32_t b_at() const { return a_at() + value_heads; }
  uint32_t projected_width() const { return b_at() + value_heads; }

  // float32: a matrix per value head, then the last kTaps - 1 inputs of the convolution. The
  // order within each part is the back end's own. All zeros is the state before the first token.
  size_t matrix_bytes() const { return sizeof(float) * value_heads * kHeadDim * kHeadDim; }
  size_t state_bytes() const { return matrix_bytes() + sizeof(float) * (kTaps - 1) * channels(); }
};

// The function of z that multiplies each head's normalised output.
enum class OutputGate : uint8_t { silu, sigmoid };

// Gated DeltaNet.
struct DeltaNet {
  DeltaNetShape shape;
  std::unique_ptr<Buffer> convolution;  // [kTaps][channels], oldest input first
  std::unique_ptr<Buffer> decay_rate;   // [value_heads]: -exp(A_log)
  std::unique_ptr<Buffer> decay_bias;   // [value_heads]: dt_bias
  Norm output_norm;                     // over one head
  std::unique_ptr<Matrix> output;
  OutputGate gate = OutputGate::silu;
};

// A hyper-connection: the way from S residual streams X into a sublayer, and back. With n = N(X),
// where each stream is normalised alone:
//
//   the sublayer's input = the mean over the streams of sigmoid(up * silu(down * n / S)) * n
//   X[s] += 2 * sigmoid(inject * n / S)[s] * the sublayer's output
struct StreamMix {
  static constexpr uint32_t kMaxStreams = 8;

  uint32_t streams = 0;
  Norm norm;                       // [S * hidden]
  std::unique_ptr<Matrix> down;    // [rank][S * hidden]
  std::unique_ptr<Matrix> up;      // [S * hidden][rank]
  std::unique_ptr<Buffer> inject;  // [S][S * hidden], or null if no sublayer follows

  uint32_t hidden() const { return down->columns() / streams; }
};

struct NgramShape {
  uint32_t streams = 0;
  uint32_t hidden = 0;
  uint32_t taps = 0;      // of the convolution
  uint32_t dilation = 0;  // the positions from one tap to the next

  uint32_t channels() const { return streams * hidden; }
  // A projected row is [a key for each stream][the value].
  uint32_t projected_width() const { return channels() + hidden; }
  // The state is the convolution's last inputs, as float32 [history(), oldest first][channel].
  uint32_t history() const { return (taps - 1) * dilation; }
  size_t state_bytes() const { return sizeof(float) * history() * channels(); }
};

// Adds what was looked up for a token's n-grams to the residual streams X. Its norms take each
// stream alone.
//
//   z[s] = N_key(key)[s] . N_query(X)[s] / sqrt(hidden)
//   u[s] = sigmoid(sign(z[s]) * sqrt(max(|z[s]|, 1e-6))) * value
//   X += u + silu(convolution(N_convolution(u)))
struct NgramLayer {
  NgramShape shape;
  Norm key_norm;  // these three are [channels]
  Norm query_norm;
  Norm convolution_norm;
  std::unique_ptr<Buffer> convolution;  // [taps][channels], oldest input first
};

}  // namespace tokspur
