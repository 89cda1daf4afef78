#include "backend/gpu/moe.h"

#include <algorithm>

#include "backend/gpu/kernels/params.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

static_assert(kMaxExperts == Experts::kMaxCount);
static_assert(Experts::kMaxTopK < 32, "a lane keeps each slot");

// Whether the shared expert's matrix can stand in for an expert's in one dispatch.
bool is_like_an_expert(const Matrix& shared, const Matrix& experts, uint32_t count) {
  const auto alike = [&](const MatrixPart& one, const MatrixPart& all) {
    return one.coding == all.coding && one.tiles * count == all.tiles;
  };
  const std::span<const MatrixPart> ours = packed(shared).parts();
  const std::span<const MatrixPart> theirs = packed(experts).parts();
  return shared.columns() == experts.columns() &&
         std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(), alike);
}

// Grouping takes two more dispatches, and pays only once tokens often meet in one expert.
bool worth_grouping(const Experts& experts, uint32_t tokens, Phase phase) {
  return phase == Phase::prefill || 2 * tokens * experts.used > experts.count;
}

}  // namespace

void GpuMoe::add(const FeedForward& layer, Rows x, const Epilogue& to, Phase phase) {
  const Experts& experts = *layer.experts;
  const bool has_shared = layer.down != nullptr;
  const bool grouped = worth_grouping(experts, x.count, phase);
  const bool shared_is_alike = has_shared && phase == Phase::decode &&
                               is_like_an_expert(*layer.gate_up, *experts.gate_up, experts.count) &&
                               is_like_an_expert(*layer.down, *experts.down, experts.count);
  const bool shared_joins = shared_is_alike && !grouped;
  const uint32_t routed = x.count * experts.used;
  const uint32_t expert_tokens =
      grouped ? std::min(divide_up(2 * routed, experts.count), x.count) : 1;
  RoutingArgs arguments{
      .tokens = x.count,
      .experts = experts.count,
      .used = experts.used,
      .slots = experts.used + (has_shared ? 1 : 0),
      .columns = x.width,
      .ungrouped = !grouped,
      .block_tokens = std::min(block_tokens_for(*experts.gate_up, phase, expert_tokens),
                               block_tokens_for(*experts.down, phase, expert_tokens)),
      .shared_place = grouped ? 8 * (routed / 8 + experts.count) : routed,
      .router_rows = experts.router->rows(),
      .sigmoid_scores = experts.scoring == Scoring::sigmoid,
      .has_scales = experts.scales != nullptr};
  const uint32_t slots = x.count * arguments.slots;
  const uint32_t block_count = grouped ? routed / arguments.block_tokens + experts.count : slots;

  Inputs input = matmuls_.normalize({layer.router_norm(), x});
  const Rows logits = logits_.rows(x.count, experts.router->rows());
  matmuls_.matmul(*experts.router, input, Epilogue::store(logits), phase);
  if (&layer.router_norm() != &layer.norm) input = matmuls_.normalize({layer.norm, x});
  const void* weights = weights_.reserve(sizeof(float) * slots).address;
  const void* places = places_.reserve(sizeof(uint32_t) * slots).address;
  const void* blocks = blocks_.reserve(sizeof(Block) * block_count).address;
  const std::initializer_list<const void*> routing = {
      logits.address, choices_.reserve(sizeof(uint32_t) * slots).address,      weights, places,
      blocks,         experts.scales ? experts.scales->all().address : nullptr};
  device_.run("top_k_experts", {32 * kChoiceSimds, divide_up(x.count, kChoiceSimds)}, arguments,
              routing);

  // A tile that starts at the last place is read whole.
  const uint32_t widest_tile = phase == Phase::prefill ? uint32_t{kActivationTokens} : 8;
  Route route{.blocks = blocks,
              .block_count = grouped || shared_joins ? block_count : routed,
              .block_tokens = grouped ? arguments.block_tokens : 1,
              .expert_tokens = expert_tokens,
              .slots = shared_joins ? slots : routed,
              .experts = experts.count,
              .places = arguments.shared_place + std::max(x.count, widest_tile)};
  Inputs gathered = input;
  if (grouped) {
    arguments.square_quads = input.norm.quads;
    gathered.activations = gathered_.reserve(route.places, x.width);
    if (input.squares != nullptr)
      gathered.squares = gathered_squares_.rows(route.places, 4 * input.norm.quads).address;
    device_.run("group_by_expert", {kGroupingThreads, experts.count}, arguments, routing);
    device_.run("gather_tokens",
                {.threads = kGroupingThreads,
                 .x = x.count,
                 .work = {.bytes = 2.0 * (routed + x.count) * x.width}},
                arguments,
                {places, input.activations.memory.address, gathered.activations.memory.address,
                 input.squares, gathered.squares});
  }
  if (shared_joins) route.shared = layer.gate_up.get();
  const Activations hidden = matmuls_.gate_up(*experts.gate_up, gathered, phase, route);
  const Rows results = results_.rows(route.places, x.width);
  if (shared_joins) route.shared = layer.down.get();
  // No dispatch may come between the two matmuls: see early_share() in kernels/matmul.h.
  route.reads_places = true;
  matmuls_.matmul(*experts.down, {hidden}, Epilogue::store(results), phase, route);
  if (has_shared && !shared_joins) {
    // With fewer tokens it would have joined the others, and its bytes must not depend on that.
    const auto like = [&](const Matrix& stack) {
      return Route{.like = shared_is_alike ? &stack : nullptr};
    };
    matmuls_.matmul(
        *layer.down, {matmuls_.gate_up(*layer.gate_up, input, phase, like(*experts.gate_up))},
        Epilogue::store(results.part(arguments.shared_place, x.count)), phase, like(*experts.down));
  }
  const Inputs next = matmuls_.defer_norm(to, phase);
  arguments.for_norm = next.squares != nullptr;
  device_.run("mix_experts",
              {.threads = kMixThreads,
               .x = divide_up(x.width / 4, kMixThreads),
               .y = x.count,
               .work = {2.0 * slots * x.width, 4.0 * (slots + 2 * x.count) * x.width}},
              arguments,
              {places, weights, results.address, to.out.address,
               next.squares != nullptr ? to.next_norm->weight->all().address : nullptr,
               next.activations.memory.address, next.squares});
}

}  // namespace tokspur
