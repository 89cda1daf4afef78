#include <algorithm>
#include <iostream>

#include "backend/check/random_tensors.h"
#include "backend/gpu/apple_fit/traces.h"
#include "backend/gpu/gpu_backend.h"
#include "base/format.h"

namespace tokspur::apple_fit {

void trace_experts(TracedDevice& device, uint32_t tokens) {
  constexpr uint32_t kCount = 256, kUsed = 8, kHidden = 128, kWidth = 128;
  Ledger ledger;
  const std::unique_ptr<Backend> backend = make_gpu_backend(device, ledger);
  Random random(1);
  const OwnedTensor weights = random_tensor(random, {TensorType::affine4}, kWidth, kHidden);
  const std::vector<Tensor> parts(size_t{2} * kCount, weights.tensor);
  FeedForward layer = {.norm = random_norm(*backend, random, kHidden)};
  layer.experts =
      Experts{.count = kCount,
              .used = kUsed,
              .router = random_matrix(*backend, random, {TensorType::bf16}, kCount, kHidden),
              .gate_up = backend->load_gate_up(parts),
              .down = backend->load_matrix(std::span(parts).first(kCount))};
  const std::unique_ptr<Buffer> input =
      uploaded(*backend, random.normals(size_t{tokens} * kHidden, 1));
  const Rows x = {input->all().as<float>(), tokens, kHidden};

  device.dispatches.clear();
  device.counts_multiplies = true;
  backend->moe(layer, x, Epilogue::add_to(x), Phase::prefill);
  // What comes before the choice of experts is the router's.
  uint64_t multiply_adds = 0;
  for (auto next = std::ranges::find(device.dispatches, "top_k_experts", &TracedDispatch::kernel);
       next != device.dispatches.end(); ++next) {
    multiply_adds += next->multiply_adds;
  }
  const double useful = 3.0 * tokens * kUsed * kHidden * kWidth;
  std::cout << formatted("{}\n", static_cast<double>(multiply_adds) / useful);
}

}  // namespace tokspur::apple_fit
