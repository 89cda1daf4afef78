#include "model/small_model.h"

#include <algorithm>
#include <utility>

namespace tokspur {

SmallModel::SmallModel(Backend& backend, Weights weights)
    : Draft(backend, std::move(weights)),
      stack_(backend, weights_.layers),
      x_(backend),
      drafting_state_(backend) {}

// Models of one vocabulary may pad it to different sizes. A prompt of ids can hold such padding.
Rows SmallModel::embedded(std::span<const Token> tokens) {
  const Matrix& table = *weights_.embedding;
  std::vector<Token> known(tokens.begin(), tokens.end());
  for (Token& token : known) token = std::min(token, static_cast<Token>(table.rows() - 1));
  const Rows x = x_.rows(tokens.size(), table.columns());
  backend_.embed(table, known, x);
  return x;
}

void SmallModel::follow(std::span<const Token> tokens, Rows /*hidden*/, const Pass& pass) {
  stack_.run(embedded(tokens), pass);
}

// The first step also reads the tokens that have gathered, and saves the state after them.
std::vector<Token> SmallModel::propose(std::span<const Token> tokens, uint32_t count,
                                       PassSegment segment) {
  if (const Slice state = segment.state; state.bytes > 0) {
    segment.state = drafting_state_.reserve(state.bytes);
    backend_.copy(segment.state, state);
    if (segment.rows > 1) segment.checkpoints = {{segment.rows - 1, state}};
  }
  Rows x = embedded(tokens);
  return chain(count, [&](uint32_t step, Slice previous) {
    if (step > 0) backend_.embed_device_tokens(*weights_.embedding, previous, x);
    stack_.run(x, {Phase::decode, {segment}});
    segment.position += std::exchange(segment.rows, 1);
    segment.checkpoints.clear();
    return x = x.part(x.count - 1, 1);
  });
}

}  // namespace tokspur
