#include "backend/check/moe_checks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/format.h"

namespace tokspur {
namespace {

// Between the logits of the last expert taken and the first left out. Logits have a deviation of
// up to 2, so the CPU's rounding of activations moves that gap by 0.016, in the root mean square.
constexpr float kRoutingMargin = 0.15F;

struct ExpertKinds {
  TensorKind gate;
  TensorKind up;
  TensorKind down;
  uint32_t width = 0;
};

struct ExpertsCase {
  uint32_t count = 0;
  uint32_t used = 0;
  uint32_t hidden = 0;
  TensorKind router;
  ExpertKinds experts;
  ExpertKinds shared;      // without a width, there is none
  TensorKind shared_gate;  // the router's last row
  bool ties = false;       // the second half of the router repeats the first
  // Sigmoid routing has a shared expert without a gate, and scaled routing has GELU.
  std::optional<Feature> routing;
  bool between_norms = false;
};

// Seeded tensors, which stay in place.
class TensorPile {
 public:
  explicit TensorPile(Random& random) : random_(random) {}

  void add(uint32_t count, TensorKind kind, uint32_t rows, uint32_t columns) {
    for (uint32_t i = 0; i < count; ++i) {
      parts.push_back(owned_.emplace_back(random_tensor(random_, kind, rows, columns)).tensor);
    }
  }

  std::vector<Tensor> parts;

 private:
  Random& random_;
  std::vector<OwnedTensor> owned_;
};

// Draws rows until it finds one that is routed beyond doubt.
class RowChooser {
 public:
  RowChooser(const ExpertsCase& spec, const Tensor& router, const std::vector<float>& weight)
      : spec_(spec), weights_(spec.count, std::vector<float>(spec.hidden)) {
    for (uint32_t expert = 0; expert < spec.count; ++expert) {
      std::vector<float>& row = weights_[expert];
      dequantize_row(router, expert % router.rows, row);
      for (size_t i = 0; i < row.size(); ++i) row[i] *= weight[i];
    }
  }

  std::vector<float> top_k(Random& random, float size, bool popular, float epsilon) const {
    for (;;) {
      std::vector<float> row = random.normals(spec_.hidden, size);
      for (size_t i = 0; i < row.size(); ++i) {
        row[i] += size * ((popular ? 2 * weights_.back()[i] : 0) - 2 * weights_[kIdle][i]);
      }
      if (is_clear(logits_of(row, epsilon))) return row;
    }
  }

 private:
  static constexpr uint32_t kIdle = 1;

  std::vector<float> logits_of(const std::vector<float>& row, float epsilon) const {
    const auto dot = [&](const std::vector<float>& other) {
      return std::inner_product(row.begin(), row.end(), other.begin(), 0.0F);
    };
    const float root = std::sqrt(dot(row) / static_cast<float>(row.size()) + epsilon);
    std::vector<float> logits(spec_.count);
    for (size_t i = 0; i < logits.size(); ++i) logits[i] = dot(weights_[i]) / root;
    return logits;
  }

  bool is_clear(std::vector<float> logits) const {
    if (spec_.used == spec_.count) return true;
    const float idle = logits[kIdle];
    std::sort(logits.begin(), logits.end(), std::greater());
    const auto clear_before = [&](uint32_t rank) {
      return logits[rank - 1] - logits[rank] >= kRoutingMargin;
    };
    if (idle >= logits[spec_.used - 1]) return false;
    return spec_.ties ? clear_before(spec_.used - 1) && clear_before(spec_.used + 1)
                      : clear_before(spec_.used);
  }

  ExpertsCase spec_;
  std::vector<std::vector<float>> weights_;  // [count][hidden]: the router times the norm's weight
};

class MoeCheck final : public OperatorCheck {
 public:
  MoeCheck(Backend& backend, const ExpertsCase& spec, uint32_t rows) : OperatorCheck(backend) {
    Random random(spec.count);
    layer_.norm = random_norm(backend, random, spec.hidden);
    TensorPile router(random);
    router.add(1, spec.router, spec.ties ? spec.count / 2 : spec.count, spec.hidden);
    if (spec.ties) router.parts.push_back(router.parts.front());
    if (spec.shared.width > 0) {
      if (spec.routing != Feature::sigmoid_routing) router.add(1, spec.shared_gate, 1, spec.hidden);
      load(random, spec.shared, 1, spec.hidden, layer_);
    }
    Experts& experts = layer_.experts.emplace(Experts{spec.count, spec.used});
    experts.router = backend.load_matrix(router.parts);
    load(random, spec.experts, spec.count, spec.hidden, experts);
    if (spec.routing == Feature::sigmoid_routing) experts.scoring = Scoring::sigmoid;
    if (spec.routing == Feature::scaled_routing) {
      experts.router_norm = random_norm(backend, random, spec.hidden);
      experts.scales = uploaded(backend, random.uniforms(spec.count, 0.3F, 3));
      experts.gate_up->activation = Activation::gelu;
    }

    // Sizes as in a residual stream. In a row of zeros, all experts tie.
    constexpr std::array kSizes = {1.0F, 300.0F, 1e-3F, 0.05F, 20.0F};
    const RowChooser chooser(spec, router.parts.front(),
                             downloaded(backend, layer_.router_norm().weight->all()));
    std::vector<float> input;
    for (uint32_t row = 0; row < rows; ++row) {
      const std::vector<float> next = row == 6 ? std::vector<float>(spec.hidden)
                                               : chooser.top_k(random, kSizes[row % kSizes.size()],
                                                               row % 8 != 3, layer_.norm.epsilon);
      input.insert(input.end(), next.begin(), next.end());
    }
    if (!spec.between_norms) {
      set_output(std::move(input), spec.hidden);
      return;
    }
    between_.emplace(backend, random, spec.router, spec.hidden);
    set_input(std::move(input), spec.hidden);
    set_output(std::vector<float>(size_t{rows} * BetweenNorms::kWidth), BetweenNorms::kWidth);
  }

 private:
  template <class Layer>
  void load(Random& random, const ExpertKinds& kinds, uint32_t count, uint32_t hidden, Layer& to) {
    TensorPile gate_up(random);
    gate_up.add(count, kinds.gate, kinds.width, hidden);
    gate_up.add(count, kinds.up, kinds.width, hidden);
    to.gate_up = backend_.load_gate_up(gate_up.parts);
    TensorPile down(random);
    down.add(count, kinds.down, hidden, kinds.width);
    to.down = backend_.load_matrix(down.parts);
  }

  void call(uint32_t first, uint32_t count, Phase phase) override {
    const Rows x = output_.part(first, count);
    if (between_) return between_->run(layer_, input_.part(first, count), x, phase);
    backend_.moe(layer_, x, Epilogue::add_to(x), phase);
  }

  FeedForward layer_;
  std::optional<BetweenNorms> between_;
};

std::string described(const ExpertKinds& kinds) {
  return formatted("{} wide in {}, {} and {}", kinds.width, kinds.gate.name(), kinds.up.name(),
                   kinds.down.name());
}

}  // namespace

CheckCase routing_case(Feature routing, const ModelNeeds& model) {
  const bool sigmoid = routing == Feature::sigmoid_routing;
  const TensorKind kind = model.experts.empty() ? TensorKind{TensorType::q8_0} : model.experts[0];
  const uint32_t columns = std::max(kind.least_columns(), 128U);
  const ExpertKinds kinds = {kind, kind, kind, columns};
  return check_case<MoeCheck>(
      formatted("{} routing in {}", sigmoid ? "sigmoid" : "scaled", kind.name()),
      ExpertsCase{5, 2, columns, kind, kinds, sigmoid ? kinds : ExpertKinds(), {}, false, routing});
}

std::vector<CheckCase> expert_cases(SuiteSize size, std::optional<TensorKind> only) {
  using enum TensorType;
  const bool full = size == SuiteSize::full;
  std::vector<CheckCase> cases;
  const auto add = [&](const ExpertsCase& spec) {
    cases.push_back({formatted("{} of {} experts over {} columns, {}, {} router{}{}{}", spec.used,
                               spec.count, spec.hidden, described(spec.experts), spec.router.name(),
                               spec.ties ? " with ties" : "",
                               spec.shared.width > 0 ? ", shared " + described(spec.shared) : "",
                               spec.between_norms ? ", between norms" : ""),
                     [spec](Backend& backend, uint32_t rows) -> std::unique_ptr<OperatorCheck> {
                       return std::make_unique<MoeCheck>(backend, spec, rows);
                     }});
  };
  const auto all = [](TensorKind kind, uint32_t width) {
    return ExpertKinds{kind, kind, kind, width};
  };
  const auto add_also_between_norms = [&](ExpertsCase spec) {
    add(spec);
    spec.between_norms = true;
    add(spec);
  };
  if (only) {
    const uint32_t columns = only->least_columns();
    add_also_between_norms(
        {4, 2, std::max(columns, 64U), *only, all(*only, columns), all(*only, columns), *only});
    return cases;
  }
  // The mixes of published files: MLX, then GGUF.
  add_also_between_norms({full ? 32U : 6U,
                          full ? 8U : 2U,
                          64,
                          {q8_0},
                          all({affine4}, 64),
                          all({affine4}, 64),
                          {q8_0}});
  add({full ? 12U : 4U,
       full ? 4U : 2U,
       256,
       {f32},
       {{q4_k}, {q4_k}, {q5_k}, 256},
       all({q8_0}, 96),
       {f32}});
  add_also_between_norms(
      {5, 3, 96, {bf16}, {{q4_0}, {q8_0}, {f16}, 32}, {{bf16}, {q4_0}, {q8_0}, 64}, {f32}});
  add({8, 3, 64, {f32}, all({q8_0}, 32), {}, {}, true});
  add({2, 2, 32, {f16}, all({bf16}, 32)});
  // Rows long enough for a GPU to share each among several simdgroups.
  add({3, 1, 1056, {q8_0}, all({q4_0}, 32), all({q4_0}, 32), {q8_0}});
  // The most that a router is asked for, and a count that fills no vector or SIMD group.
  add({full ? Experts::kMaxCount : 67, full ? 10U : 4U, full ? 64U : 32U, {bf16}, all({q4_0}, 32)});
  if (full) add({67, Experts::kMaxTopK, 64, {f32}, all({q4_0}, 32), all({q4_0}, 32), {f32}});
  for (const TensorKind kind : distinct_tensor_kinds()) {
    uint32_t columns = full ? 128 : 32;
    while (!kind.fits(columns)) columns *= 2;
    add({3, full ? 2U : 1U, columns, kind, all(kind, columns)});
  }
  for (const Feature routing : {Feature::sigmoid_routing, Feature::scaled_routing})
    cases.push_back(routing_case(routing));
  // As in Qwen3.8-Flash-Next, whose experts are an odd number of a GPU's tiles wide.
  if (full) add({12, 10, 64, {affine8}, all({affine4}, 640), all({affine4}, 640), {affine8}});
  return cases;
}

}  // namespace tokspur
