// What only Flint and Gemma ask of the feed-forward layers, against the reference.
#include <cmath>

#include "backend/check/random_tensors.h"
#include "backend/reference/reference_backend.h"
#include "support/operator_suite.h"

namespace tokspur {
namespace {

// All experts are used, so rounding cannot change the choice. With `apart`, gates and ups differ in
// type.
std::vector<float> experts_output(Backend& backend, Feature feature, Phase phase, bool apart) {
  constexpr uint32_t kHidden = 64;
  constexpr uint32_t kCount = 4;
  constexpr uint32_t kRows = 3;
  Random random(1);
  const auto load = [&](auto& to, uint32_t count) {
    std::vector<OwnedTensor> owned;
    std::vector<Tensor> parts;
    for (uint32_t i = 0; i < 3 * count; ++i) {
      const TensorKind kind = {apart && i < count ? TensorType::q4_0 : TensorType::q8_0};
      parts.push_back(owned.emplace_back(random_tensor(random, kind, kHidden, kHidden)).tensor);
    }
    to.gate_up = backend.load_gate_up(std::span(parts).first(size_t{2} * count));
    to.down = backend.load_matrix(std::span(parts).last(count));
    if (feature == Feature::gelu) to.gate_up->activation = Activation::gelu;
  };
  FeedForward layer = {random_norm(backend, random, kHidden)};
  Experts& experts = layer.experts.emplace(Experts{kCount, kCount});
  experts.router = random_matrix(backend, random, {}, kCount, kHidden);
  load(experts, kCount);
  if (feature == Feature::sigmoid_routing) {
    experts.scoring = Scoring::sigmoid;
    load(layer, 1);
  } else if (feature == Feature::scaled_routing) {
    experts.router_norm = random_norm(backend, random, kHidden);
    experts.scales = uploaded(backend, {0.5F, 2, 1, 3});
  }
  const auto x = uploaded(backend, random.normals(size_t{kRows} * kHidden, 1));
  const auto sum = uploaded(backend, std::vector<float>(size_t{kRows} * kHidden));
  backend.moe(layer, {x->all().as<float>(), kRows, kHidden},
              Epilogue::add_to({sum->all().as<float>(), kRows, kHidden}), phase);
  return downloaded(backend, sum->all());
}

double relative_error(const std::vector<float>& got, const std::vector<float>& want) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    errors += std::pow(got[i] - want[i], 2);
    squares += std::pow(want[i], 2);
  }
  return std::sqrt(errors / squares);
}

TEST_P(OperatorSuite, OtherRoutingAndGeluMatchTheReference) {
  Ledger ledger;
  const std::unique_ptr<Backend> reference = make_reference_backend(ledger);
  for (const Feature feature : {Feature::gelu, Feature::sigmoid_routing, Feature::scaled_routing}) {
    for (const Phase phase : {Phase::prefill, Phase::decode}) {
      for (const bool apart : {false, true}) {
        EXPECT_LT(relative_error(experts_output(*backend_, feature, phase, apart),
                                 experts_output(*reference, feature, phase, apart)),
                  0.03)
            << static_cast<int>(feature);
      }
    }
  }
}

}  // namespace
}  // namespace tokspur
