// One operator with seeded weights and inputs on one back end, to be run by different routes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend/check/deviation.h"
#include "backend/check/model_needs.h"
#include "backend/scratch.h"
#include "base/error.h"

namespace tokspur {

// A back end did what it must not.
class WrongAnswer : public Error {
 public:
  using Error::Error;
};

enum class SuiteSize : uint8_t {
  full,
  small,  // the same cases over fewer rows, for emulators and the check at start
};

struct Outcome {
  std::vector<float> output;  // [rows][width]
  std::vector<float> state;   // of a recurrence, in the back end's layout
};

class OperatorCheck {
 public:
  virtual ~OperatorCheck() = default;
  OperatorCheck(const OperatorCheck&) = delete;
  OperatorCheck& operator=(const OperatorCheck&) = delete;

  uint32_t rows() const { return output_.count; }
  uint32_t width() const { return output_.width; }
  // What the operator adds to; empty if it overwrites.
  virtual std::vector<float> addend() const { return initial_output_; }

  // Runs the first `rows` rows from the start, in calls of the given sizes, repeated as needed.
  // Throws WrongAnswer if the input, or the output beyond those rows, has changed.
  Outcome run(Phase phase, const std::vector<uint32_t>& calls, uint32_t rows);

 protected:
  explicit OperatorCheck(Backend& backend) : backend_(backend) {}

  void set_input(std::vector<float> values, uint32_t width);
  void set_output(std::vector<float> values, uint32_t width);
  void restart();

  virtual void reset_state() {}
  virtual std::vector<float> final_state() { return {}; }
  virtual void call(uint32_t first, uint32_t count, Phase phase) = 0;

  Backend& backend_;
  Rows input_;
  Rows output_;

 private:
  std::vector<float> initial_input_;
  std::vector<float> initial_output_;
  std::unique_ptr<Buffer> input_buffer_;
  std::unique_ptr<Buffer> output_buffer_;  // with a guard row at its end
};

// Runs a feed-forward layer as a stack does, where the operator before each norm is told of it. The
// first of those adds zeros, and the output is a projection of the layer's result.
class BetweenNorms {
 public:
  static constexpr uint32_t kWidth = 24;  // of the output

  BetweenNorms(Backend& backend, Random& random, TensorKind kind, uint32_t hidden);

  // The layer must have a dense part.
  void run(const FeedForward& layer, Rows in, Rows out, Phase phase);

 private:
  Backend& backend_;
  Projection after_;
  Scratch zeros_{backend_};
  Scratch x_{backend_};
};

struct AttentionCase {
  AttentionShape shape;
  bool head_norms = false;
  uint32_t position = 0;  // of the first row
  TensorKind output;
  uint32_t start = 0;  // as in PassSegment, and the rest as in Attention
  uint32_t sliding_window = INT32_MAX;
  bool non_causal = false;
  float rope_scale = 1;
  bool sinks = false;
  bool value_norm = false;
  std::vector<ImageSpan> images;
  bool index_ties = false;  // as in index_inputs()
};

class AttentionCheck final : public OperatorCheck {
 public:
  AttentionCheck(Backend& backend, const AttentionCase& spec, uint32_t hidden, uint32_t rows);

  // From now on, each run first fills the pages from its position on with keys and values made
  // from `value`, as rejected rows would.
  void leave_stale_rows(float value) { stale_value_ = value; }

 private:
  void reset_state() override;
  std::vector<float> final_state() override;
  void call(uint32_t first, uint32_t count, Phase phase) override;
  void store(const std::vector<float>& projected, uint32_t position);

  Attention layer_;
  uint32_t position_;
  uint32_t start_;
  std::vector<ImageSpan> images_;
  float stale_value_ = 0;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<Slice> pages_;  // with other layers' bytes before and after this one's
};

// Of a layer that has a state.
class RecurrentCheck : public OperatorCheck {
 public:
  // Decodes `before` rows, verifies the next `rows` in one call and commits `accepted` of them.
  Outcome verify(uint32_t before, uint32_t rows, uint32_t accepted);

 protected:
  RecurrentCheck(Backend& backend, size_t state_bytes)
      : OperatorCheck(backend), state_bytes_(state_bytes) {}

  // The pass has one segment, of the rows from `first` on.
  virtual void step(uint32_t first, Pass pass) = 0;
  virtual void commit(uint32_t first, uint32_t count, Slice state) = 0;

 private:
  void reset_state() final { state_ = backend_.allocate(state_bytes_, Use::recurrent_state); }
  std::vector<float> final_state() final { return downloaded(backend_, state_->all()); }
  void call(uint32_t first, uint32_t count, Phase phase) final {
    step(first, {phase, {{.rows = count, .state = state_->all()}}});
  }

  size_t state_bytes_;
  std::unique_ptr<Buffer> state_;
};

class DeltaNetCheck final : public RecurrentCheck {
 public:
  DeltaNetCheck(Backend& backend, const DeltaNetShape& shape, OutputGate gate, TensorKind output,
                uint32_t hidden, uint32_t rows);

 private:
  void step(uint32_t first, Pass pass) override;
  void commit(uint32_t first, uint32_t count, Slice state) override;

  DeltaNet layer_;
};

std::unique_ptr<OperatorCheck> projection_check(Backend& backend, TensorKind kind,
                                                uint32_t matrix_rows, uint32_t columns,
                                                uint32_t rows);

// Of a few rows that are looked up in a random table, from the table's own.
Deviation embedding_deviation(Backend& backend, TensorKind kind, uint32_t columns);

struct CheckCase {
  std::string name;
  std::function<std::unique_ptr<OperatorCheck>(Backend&, uint32_t rows)> make;
};

template <class Kind, class... Arguments>
CheckCase check_case(std::string name, const Arguments&... arguments) {
  return {std::move(name), [=](Backend& backend, uint32_t rows) -> std::unique_ptr<OperatorCheck> {
            return std::make_unique<Kind>(backend, arguments..., rows);
          }};
}

// With `only`, the cases that multiply no other kind of weights.
std::vector<CheckCase> projection_cases(SuiteSize size, std::optional<TensorKind> only = {});
std::vector<CheckCase> feed_forward_cases(SuiteSize size, std::optional<TensorKind> only = {});
// A feed-forward layer with GELU, whose matrices are of the model's kinds.
CheckCase gelu_case(const ModelNeeds& model = {});
// Of AttentionCheck and of RecurrentCheck. Their output matrices are of the model's kinds.
std::vector<CheckCase> attention_cases(SuiteSize size, std::optional<AttentionForm> only = {},
                                       const ModelNeeds& model = {});
std::vector<CheckCase> delta_net_cases(SuiteSize size, std::optional<OutputGate> only = {},
                                       const ModelNeeds& model = {});

}  // namespace tokspur
