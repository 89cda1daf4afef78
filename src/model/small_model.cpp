#include "model/small_model.h"

#include <algorithm>
#include <utility>

namespace tokspur {

SmallModel::SmallModel(Backend& backend, Weights weights)
    : Draft(backend, std::move(weights)),
      stack_(backend, weights_.layers),
      x_(backend),
      guessing_state_(backend) {}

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
                                       const Pass& pass) {
  Pass guessing = pass;
  if (pass.state.bytes > 0) {
    guessing.state = guessing_state_.reserve(pass.state.bytes);
    backend_.copy(guessing.state, pass.state);
    if (tokens.size() > 1)
      guessing.saves = {{static_cast<uint32_t>(tokens.size() - 1), pass.state}};
  }
  Rows x = embedded(tokens);
  return chain(count, [&](uint32_t step, Slice previous) {
    if (step > 0) backend_.embed_device_tokens(*weights_.embedding, previous, x);
    stack_.run(x, guessing);
    guessing.window.position += x.count;
    guessing.saves.clear();
    return x = x.part(x.count - 1, 1);
  });
}

}  // namespace tokspur
