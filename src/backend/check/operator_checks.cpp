#include "backend/check/operator_checks.h"

#include <algorithm>
#include <cmath>

#include "backend/check/index_inputs.h"
#include "base/format.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

constexpr uint64_t kCheckSeed = 1;
constexpr float kGuard = 12345;
constexpr size_t kNeighbourBytes = 192;

void require(bool holds, const char* otherwise) {
  if (!holds) throw WrongAnswer(otherwise);
}

// Rows of very different sizes, as a residual stream has: some near the norm's epsilon, one zero.
std::vector<float> hidden_rows(Random& random, uint32_t rows, uint32_t width) {
  const std::vector<float> sizes = {1, 300, 1e-3F, 0.05F, 20};
  std::vector<float> values;
  for (uint32_t row = 0; row < rows; ++row) {
    const std::vector<float> next = random.normals(width, row == 6 ? 0 : sizes[row % sizes.size()]);
    values.insert(values.end(), next.begin(), next.end());
  }
  return values;
}

struct Part {
  TensorKind kind;
  uint32_t rows = 0;
};

struct ProjectionCase {
  std::vector<Part> parts;
  uint32_t columns = 0;
  bool bias = false;
  Codes codes = Codes::random;
  uint32_t first_rows = 0;  // that are asked for, if not all
};

class ProjectionCheck final : public OperatorCheck {
 public:
  ProjectionCheck(Backend& backend, const ProjectionCase& spec, uint32_t rows)
      : OperatorCheck(backend) {
    Random random(kCheckSeed);
    std::vector<OwnedTensor> owned;
    std::vector<Tensor> parts;
    for (const Part& part : spec.parts) {
      owned.push_back(random_tensor(random, part.kind, part.rows, spec.columns, spec.codes));
      parts.push_back(owned.back().tensor);
    }
    layer_.matrix = backend.load_matrix(parts);
    const uint32_t width = spec.first_rows > 0 ? spec.first_rows : layer_.matrix->rows();
    if (spec.bias) layer_.bias = uploaded(backend, random.normals(width, 1));
    layer_.norm = random_norm(backend, random, spec.columns);
    std::vector<float> input = hidden_rows(random, rows, spec.columns);
    if (spec.codes == Codes::extreme) {
      // Quantised activations are then all at one end of their range too.
      layer_.norm.weight = uploaded(backend, std::vector<float>(spec.columns, 1));
      for (size_t i = 0; i < input.size(); ++i) input[i] = i / spec.columns % 2 == 0 ? 1 : -1;
    }
    set_input(std::move(input), spec.columns);
    set_output(std::vector<float>(size_t{rows} * width, kGuard), width);
  }

  std::vector<float> addend() const override { return {}; }

 private:
  void call(uint32_t first, uint32_t count, Phase phase) override {
    backend_.project(layer_, input_.part(first, count), output_.part(first, count), phase);
  }

  Projection layer_;
};

struct FeedForwardCase {
  TensorKind gate;
  TensorKind up;
  TensorKind down;
  uint32_t hidden = 0;
  uint32_t inner = 0;
  Activation activation = Activation::silu;
  bool between_norms = false;
};

class FeedForwardCheck final : public OperatorCheck {
 public:
  FeedForwardCheck(Backend& backend, const FeedForwardCase& spec, uint32_t rows)
      : OperatorCheck(backend) {
    Random random(kCheckSeed);
    const OwnedTensor gate = random_tensor(random, spec.gate, spec.inner, spec.hidden);
    const OwnedTensor up = random_tensor(random, spec.up, spec.inner, spec.hidden);
    layer_.norm = random_norm(backend, random, spec.hidden);
    layer_.gate_up = backend.load_gate_up(std::array{gate.tensor, up.tensor});
    layer_.gate_up->activation = spec.activation;
    layer_.down = random_matrix(backend, random, spec.down, spec.hidden, spec.inner);
    if (!spec.between_norms) {
      set_output(hidden_rows(random, rows, spec.hidden), spec.hidden);
      return;
    }
    between_.emplace(backend, random, spec.gate, spec.hidden);
    set_input(hidden_rows(random, rows, spec.hidden), spec.hidden);
    set_output(std::vector<float>(size_t{rows} * BetweenNorms::kWidth), BetweenNorms::kWidth);
  }

 private:
  void call(uint32_t first, uint32_t count, Phase phase) override {
    const Rows x = output_.part(first, count);
    if (between_) return between_->run(layer_, input_.part(first, count), x, phase);
    backend_.matmul(*layer_.down,
                    backend_.gated_matmul(*layer_.gate_up, {layer_.norm, x}, *layer_.down, phase),
                    Epilogue::add_to(x), phase);
  }

  FeedForward layer_;
  std::optional<BetweenNorms> between_;
};

std::vector<AttentionCase> sparse_specs(bool full) {
  using enum RopePairs;
  using enum KvType;
  const TensorKind output = {TensorType::bf16};
  const uint32_t kv = full ? 2 : 1;
  std::vector<AttentionCase> specs = {
      {{12 * kv, kv, 256, 64, halves, true, floats, {4, 128, 16}}, true, 50, output},
      {{2, 2, 128, 32, adjacent, false, bytes, {16, 256, 8}}, false, 2, output},
      // More heads than a GPU takes at once, and rows on both sides of the budget.
      {{18, 1, 64, 64, halves, false, floats, {3, 64, 72}}, true, 67, output},
      {{2, 1, 128, 64, halves, true, floats, {4, 128, 12}}, true, 41, output, 41},
      {{2, 1, 256, 64, halves, true, bytes, {4, 256, 8}}, true, 14, output, 1},
      {.shape = {2, 1, 64, 16, halves, false, bytes, {2, 32, 440}},
       .position = 600,
       .output = output,
       .start = 70,
       .index_ties = true}};
  // Blocks start before, in and after images.
  specs[0].images = {{21, 3, 5}, {51, 3, 3}};
  if (full) {
    specs.push_back({.shape = {2, 1, 64, 64, halves, true, floats, {4, 128, 2048}},
                     .head_norms = true,
                     .position = 2300,
                     .output = output,
                     .index_ties = true});
  }
  return specs;
}

}  // namespace

void OperatorCheck::set_input(std::vector<float> values, uint32_t width) {
  initial_input_ = std::move(values);
  input_buffer_ = uploaded(backend_, initial_input_, Use::scratch);
  input_ = {input_buffer_->all().as<float>(), static_cast<uint32_t>(initial_input_.size() / width),
            width};
}

void OperatorCheck::set_output(std::vector<float> values, uint32_t width) {
  const auto rows = static_cast<uint32_t>(values.size() / width);
  initial_output_ = std::move(values);
  initial_output_.resize(initial_output_.size() + width, kGuard);
  output_buffer_ = uploaded(backend_, initial_output_, Use::scratch);
  output_ = {output_buffer_->all().as<float>(), rows, width};
}

void OperatorCheck::restart() {
  backend_.upload(output_buffer_->all(), initial_output_.data());
  reset_state();
}

Outcome OperatorCheck::run(Phase phase, const std::vector<uint32_t>& calls, uint32_t rows) {
  restart();
  for (uint32_t first = 0, i = 0; first < rows; ++i) {
    const uint32_t count = std::min(calls[i % calls.size()], rows - first);
    call(first, count, phase);
    first += count;
  }
  if (input_buffer_ != nullptr) {
    require(downloaded(backend_, input_.slice()) == initial_input_, "the input has changed");
  }
  std::vector<float> output = downloaded(backend_, output_buffer_->all());
  const auto written = static_cast<ptrdiff_t>(rows) * width();
  require(std::equal(output.begin() + written, output.end(), initial_output_.begin() + written),
          "rows beyond the last call's have changed");
  output.resize(written);
  return {std::move(output), final_state()};
}

BetweenNorms::BetweenNorms(Backend& backend, Random& random, TensorKind kind, uint32_t hidden)
    : backend_(backend),
      after_{random_norm(backend, random, hidden),
             random_matrix(backend, random, kind, kWidth, hidden)} {}

void BetweenNorms::run(const FeedForward& layer, Rows in, Rows out, Phase phase) {
  const auto add_dense = [&](Rows from, const Epilogue& to) {
    backend_.matmul(*layer.down,
                    backend_.gated_matmul(*layer.gate_up, {layer.norm, from}, *layer.down, phase),
                    to, phase);
  };
  const Rows x = x_.rows(in.count, in.width);
  backend_.copy(x.slice(), in.slice());
  add_dense(zeros_.rows(in.count, in.width), Epilogue::add_to(x, &layer.router_norm()));
  if (layer.experts) {
    backend_.moe(layer, x, Epilogue::add_to(x, &after_.norm), phase);
  } else {
    add_dense(x, Epilogue::add_to(x, &after_.norm));
  }
  backend_.project(after_, x, out, phase);
}

AttentionCheck::AttentionCheck(Backend& backend, const AttentionCase& spec, uint32_t hidden,
                               uint32_t rows)
    : OperatorCheck(backend), position_(spec.position), start_(spec.start), images_(spec.images) {
  Random random(kCheckSeed);
  layer_ = random_attention(backend, random, spec.shape, spec.head_norms, spec.output, hidden);
  layer_.page_offset = kNeighbourBytes;
  layer_.sliding_window = spec.sliding_window;
  layer_.non_causal = spec.non_causal;
  layer_.rope_scale = spec.rope_scale;
  // From a sink that takes next to nothing to one that outweighs some hundred positions.
  if (spec.sinks) layer_.sinks = uploaded(backend, random.uniforms(spec.shape.query_heads, 2, 8));
  if (spec.value_norm) layer_.value_norm = random_norm(backend, random, spec.shape.head_dim);
  // Scores have a deviation of about 2, so that a few positions stand out at any depth.
  constexpr float kDeviation = 1.4F;
  const uint32_t width = spec.shape.projected_width();
  const uint32_t index_width = width - spec.shape.index_queries_at();
  std::vector<float> index;
  if (spec.shape.sparse())
    index = index_inputs(backend, random, layer_,
                         {.rows = rows, .position = position_, .start = start_, .images = images_},
                         spec.index_ties);
  const auto random_rows = [&](uint32_t position, size_t count) {
    std::vector<float> values = random.normals(count * width, kDeviation);
    for (size_t i = 0; i < count && index_width > 0; ++i) {
      std::copy_n(&index[(position + i) * index_width], index_width,
                  &values[(i + 1) * width - index_width]);
    }
    return values;
  };
  set_input(random_rows(position_, rows), width);
  set_output(random.normals(size_t{rows} * hidden, 1), hidden);

  const std::vector<float> guard(kNeighbourBytes / sizeof(float), kGuard);
  const size_t own_bytes = backend.page_bytes(spec.shape);
  for (uint32_t first = 0; first < position_ + rows; first += kPageTokens) {
    buffers_.push_back(backend.allocate(own_bytes + 2 * kNeighbourBytes, Use::kv_pages));
    const Slice page = pages_.emplace_back(buffers_.back()->all());
    backend.upload(page.part(0, kNeighbourBytes), guard.data());
    backend.upload(page.part(kNeighbourBytes + own_bytes, kNeighbourBytes), guard.data());
    if (first < position_) {
      const size_t count = std::min(kPageTokens, position_ - first);
      store(random_rows(first, count), first);
    }
  }
}

void AttentionCheck::store(const std::vector<float>& projected, uint32_t position) {
  const auto count = static_cast<uint32_t>(projected.size() / input_.width);
  const std::unique_ptr<Buffer> input = uploaded(backend_, projected, Use::scratch);
  const Rows rows = {input->all().as<float>(), count, input_.width};
  const auto write = [&](uint32_t first, uint32_t end, uint32_t start) {
    if (first == end) return;
    backend_.write_kv(layer_, rows.part(first - position, end - first),
                      {.segments = {{.rows = end - first,
                                     .pages = pages_,
                                     .position = first,
                                     .start = start,
                                     .images = images_}}});
  };
  const uint32_t seen = std::clamp(start_, position, position + count);
  write(position, seen, 0);
  write(seen, position + count, start_);
}

void AttentionCheck::reset_state() {
  const size_t rest = pages_.size() * kPageTokens - position_;
  if (stale_value_ != 0) {
    store(std::vector<float>(rest * input_.width, stale_value_), position_);
  }
}

std::vector<float> AttentionCheck::final_state() {
  const std::vector<float> guard(kNeighbourBytes / sizeof(float), kGuard);
  for (const Slice page : pages_) {
    for (const size_t at : {size_t{0}, page.bytes - kNeighbourBytes}) {
      require(downloaded(backend_, page.part(at, kNeighbourBytes)) == guard,
              "another layer's part of a page has changed");
    }
  }
  return {};
}

void AttentionCheck::call(uint32_t first, uint32_t count, Phase phase) {
  Pass pass = {phase,
               {{.rows = count, .pages = pages_, .position = position_ + first, .start = start_}}};
  pass.segments[0].images = images_;
  pass.segments[0].pages.resize(divide_up(position_ + first + count, kPageTokens));
  backend_.matmul(*layer_.output, backend_.attention(layer_, input_.part(first, count), pass),
                  Epilogue::add_to(output_.part(first, count)), phase);
}

Outcome RecurrentCheck::verify(uint32_t before, uint32_t rows, uint32_t accepted) {
  restart();
  if (before > 0) call(0, before, Phase::decode);
  step(before,
       {Phase::decode, {{.rows = rows, .state = state_->all(), .update = StateUpdate::keep}}});
  if (accepted > 0) commit(before, accepted, state_->all());
  return {downloaded(backend_, output_.part(0, before + rows).slice()), final_state()};
}

DeltaNetCheck::DeltaNetCheck(Backend& backend, const DeltaNetShape& shape, OutputGate gate,
                             TensorKind output, uint32_t hidden, uint32_t rows)
    : RecurrentCheck(backend, shape.state_bytes()) {
  Random random(kCheckSeed);
  layer_ = random_delta_net(backend, random, shape, output, hidden);
  layer_.gate = gate;
  const size_t width = shape.projected_width();
  std::vector<float> input = random.normals(rows * width, 1);
  // Values whose exponentials leave the range of float32.
  for (size_t row = 11; row + 1 < rows; row += 40) {
    input[row * width + shape.a_at()] = input[(row + 1) * width + shape.b_at()] = 100;
    input[row * width + shape.b_at() - 1] = input[row * width + shape.z_at()] = -100;
  }
  set_input(std::move(input), shape.projected_width());
  set_output(random.normals(size_t{rows} * hidden, 1), hidden);
}

void DeltaNetCheck::step(uint32_t first, Pass pass) {
  const uint32_t count = pass.segments[0].rows;
  backend_.matmul(*layer_.output, backend_.delta_net(layer_, input_.part(first, count), pass, 0),
                  Epilogue::add_to(output_.part(first, count)), pass.phase);
}

void DeltaNetCheck::commit(uint32_t first, uint32_t count, Slice state) {
  backend_.commit(layer_, input_.part(first, count), state);
}

std::unique_ptr<OperatorCheck> projection_check(Backend& backend, TensorKind kind,
                                                uint32_t matrix_rows, uint32_t columns,
                                                uint32_t rows) {
  return std::make_unique<ProjectionCheck>(backend, ProjectionCase{{{kind, matrix_rows}}, columns},
                                           rows);
}

Deviation embedding_deviation(Backend& backend, TensorKind kind, uint32_t columns) {
  const std::vector<Token> tokens = {0, 76, 7, 8, 7, 33, 64};
  Random random(kCheckSeed);
  const OwnedTensor table = random_tensor(random, kind, 77, columns);
  std::vector<float> want(tokens.size() * columns);
  for (size_t i = 0; i < tokens.size(); ++i) {
    dequantize_row(table.tensor, tokens[i], std::span(want).subspan(i * columns, columns));
  }
  const std::unique_ptr<Buffer> x = backend.allocate(sizeof(float) * want.size(), Use::scratch);
  backend.embed(*backend.load_matrix({&table.tensor, 1}), tokens,
                {x->all().as<float>(), static_cast<uint32_t>(tokens.size()), columns});
  return largest_deviation(downloaded(backend, x->all()), want, {}, columns);
}

std::vector<CheckCase> projection_cases(SuiteSize size, std::optional<TensorKind> only) {
  using enum TensorType;
  const bool full = size == SuiteSize::full;
  std::vector<CheckCase> cases;
  const auto add = [&](const ProjectionCase& spec) {
    std::string name = spec.codes == Codes::extreme ? "extreme codes, " : "";
    for (const Part& part : spec.parts)
      name += formatted("{} {} rows, ", part.rows, part.kind.name());
    cases.push_back(check_case<ProjectionCheck>(
        formatted("{}{} columns{}", name, spec.columns, spec.bias ? ", bias" : ""), spec));
  };
  for (const TensorKind kind : all_kinds_or(only)) {
    add({{{kind, full ? 147U : 37U}}, full ? 1280U : 512U});
    if (kind.fits(96)) add({{{kind, 33}}, 96, true});
    if (kind.fits(576) && (full || !kind.fits(96))) add({{{kind, 24}}, 576});
    if (is_quantized(kind.type)) add({{{kind, 16}}, full ? 1024U : 256U, false, Codes::extreme});
  }
  if (only) return cases;
  // Stacks like a recurrent layer's, whose last parts have one row for each head.
  add({{{{q5_k}, 40}, {{q4_k}, 17}, {{f32}, 3}, {{q8_0}, 3}}, 256});
  add({{{{q4_0}, 5}, {{q4_0}, 30}, {{q6_k}, 1}, {{affine4}, 9}, {{bf16}, 2}}, 256, true});
  add({{{{affine4}, 19}, {{affine4, 32, f16}, 6}, {{f16}, 7}}, 576, true});
  add({.parts = {{{affine4}, 100}}, .columns = 64, .first_rows = 64});
  add({.parts = {{{q8_0}, 50}}, .columns = 64, .first_rows = 32});
  if (full) add({{{{q4_k}, 530}, {{q6_k}, 72}}, 2304});
  return cases;
}

std::vector<CheckCase> feed_forward_cases(SuiteSize size, std::optional<TensorKind> only) {
  using enum TensorType;
  const bool full = size == SuiteSize::full;
  std::vector<CheckCase> cases;
  const auto add = [&](const FeedForwardCase& spec) {
    cases.push_back(check_case<FeedForwardCheck>(
        formatted("gate {}, up {}, down {}, {} to {}{}", spec.gate.name(), spec.up.name(),
                  spec.down.name(), spec.hidden, spec.inner,
                  spec.between_norms ? ", between norms" : ""),
        spec));
  };
  for (const TensorKind kind : all_kinds_or(only)) {
    if (kind.fits(96)) add({kind, kind, kind, 96, full ? 160U : 32U});
    if (full) add({kind, kind, kind, 256, 512});
    if (!full && !kind.fits(96))
      add(only ? FeedForwardCase{kind, kind, kind, 256, kind.least_columns()}
               : FeedForwardCase{kind, kind, {q8_0}, 256, 32});
  }
  const auto add_between_norms = [&](TensorKind gate, TensorKind up, uint32_t hidden) {
    add({gate, up, gate, hidden, std::max(gate.least_columns(), 64U), Activation::silu, true});
  };
  if (only) {
    add_between_norms(*only, *only, 256);
    return cases;
  }
  add_between_norms({q4_0}, {q8_0}, 96);
  add_between_norms({affine4}, {affine4}, full ? 5376 : 1088);
  add({{q4_k}, {q5_k}, {q4_0}, 256, 96});
  add({{q4_0}, {bf16}, {q6_k}, 32, 256});
  add({{q8_0}, {affine4}, {affine4}, full ? 576U : 64U, 192});
  cases.push_back(gelu_case());
  return cases;
}

CheckCase gelu_case(const ModelNeeds& model) {
  const TensorKind kind = model.matrix_for(256, {TensorType::q8_0});
  return check_case<FeedForwardCheck>(
      formatted("GELU in {}", kind.name()),
      FeedForwardCase{kind, kind, kind, 256, 256, Activation::gelu});
}

std::vector<CheckCase> attention_cases(SuiteSize size, std::optional<AttentionForm> only,
                                       const ModelNeeds& model) {
  using enum TensorType;
  using enum RopePairs;
  const bool full = size == SuiteSize::full;
  const uint32_t kv = full ? 2 : 1;
  std::vector<AttentionCase> specs = {
      {{2, 2, 64, 64, halves, false}, false, 0, {f32}},
      {{6, 2, 64, 64, adjacent, false}, false, 60, {q8_0}},
      {{4, 2, 128, 128, halves, false}, true, 1, {q4_k}},
      {{7 * kv, kv, 128, 128, halves, false}, false, full ? 63U : 0U, {q4_0}},
      {{8 * kv, kv, 64, 32, adjacent, true}, true, 55, {bf16}},
      {{6 * kv, kv, 256, 64, halves, true}, true, full ? 128U : 0U, {affine4}},
      {{2 * kv, kv, 256, 64, halves, true}, true, full ? 2040U : 250U, {q6_k}},
      {{kv * kv, 1, 64, 64, halves, false}, false, 4090, {f16}},
      {{3, 1, 64, 64, adjacent, false, KvType::bytes}, false, full ? 2045U : 250U, {bf16}},
      {{2 * kv, kv, 128, 128, halves, false, KvType::bytes}, true, 0, {q8_0}},
      {{3 * kv, kv, 256, 64, halves, true, KvType::bytes}, true, 60, {affine4}},
      {{2, 1, 64, 64, halves, false}, false, 300, {bf16}, 290},
      {{3, 1, 64, 64, halves, false, KvType::bytes}, false, full ? 2300U : 270U, {bf16}, 1, 20},
      {.shape = {2, 1, 64, 32}, .position = 9, .output = {f16}, .rope_scale = 0.7F},
      {.shape = {3, 1, 128, 128}, .position = 250, .sliding_window = 150, .sinks = true},
      {.shape = {kv * kv, 1, 512, 128},
       .head_norms = true,
       .position = full ? 500U : 20U,
       .value_norm = true},
      {{kv, kv, 512, 512, halves, false, KvType::bytes}, false, full ? 250U : 0U, {bf16}},
  };
  // On every GPU, these rows pass from the second split of the keys to the third, or beyond.
  if (full) {
    specs.push_back({.shape = {8, 2, 128, 128}, .position = 4050, .sinks = true});
    specs.push_back({{6, 1, 256, 64, halves, true}, true, 4000, {affine4}});
    specs.push_back({{4, 2, 128, 128, halves, false, KvType::bytes}, true, 6100, {bf16}, 7, 2100});
  }
  for (const AttentionCase& spec : sparse_specs(full)) specs.push_back(spec);
  std::vector<CheckCase> cases;
  for (AttentionCase spec : specs) {
    const AttentionShape& shape = spec.shape;
    if (only && *only != AttentionForm{shape.head_dim, shape.kv_type, shape.sparse()}) continue;
    spec.output = model.matrix_for(shape.query_heads * shape.head_dim, spec.output);
    cases.push_back(check_case<AttentionCheck>(
        formatted("{} over {} heads of {}, {} rotating in {}{}{}{}, at {}{}{}{}{}{}",
                  shape.query_heads, shape.kv_heads, shape.head_dim, shape.rotary_dim,
                  shape.pairs == halves ? "halves" : "adjacent pairs", shape.gated ? ", gated" : "",
                  spec.head_norms ? ", normed" : "",
                  shape.kv_type == KvType::bytes ? ", as bytes" : "", spec.position,
                  spec.sliding_window < INT32_MAX || spec.start > 0 ? ", in a window" : "",
                  spec.rope_scale != 1 ? ", with YaRN" : "", spec.sinks ? ", with sinks" : "",
                  spec.value_norm ? ", values normed" : "",
                  shape.sparse() ? formatted(", sparse within {}", shape.index.budget) : ""),
        spec, full ? 96U : 32U));
  }
  return cases;
}

std::vector<CheckCase> delta_net_cases(SuiteSize size, std::optional<OutputGate> only,
                                       const ModelNeeds& model) {
  using enum TensorType;
  using enum HeadOrder;
  const std::vector<std::pair<DeltaNetShape, TensorKind>> specs = {
      {{1, 1, grouped}, {f32}}, {{2, 2, tiled}, {q4_0}},      {{2, 4, grouped}, {q8_0}},
      {{2, 4, tiled}, {q5_k}},  {{2, 6, grouped}, {affine4}}, {{2, 6, tiled}, {bf16}},
  };
  std::vector<CheckCase> cases;
  const auto add = [&](const DeltaNetShape& shape, TensorKind output, OutputGate gate) {
    if (only && gate != *only) return;
    cases.push_back(check_case<DeltaNetCheck>(
        formatted("{} key heads, {} {} value heads{}", shape.key_heads, shape.value_heads,
                  shape.order == tiled ? "tiled" : "grouped",
                  gate == OutputGate::sigmoid ? ", a sigmoid gate" : ""),
        shape, gate, model.matrix_for(shape.value_heads * DeltaNetShape::kHeadDim, output),
        size == SuiteSize::full ? 96U : 32U));
  };
  for (const auto& [shape, output] : specs) add(shape, output, OutputGate::silu);
  add({1, 3, grouped}, {bf16}, OutputGate::sigmoid);
  return cases;
}

}  // namespace tokspur
