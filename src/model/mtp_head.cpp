#include "model/mtp_head.h"

#include <algorithm>
#include <utility>

namespace tokspur {

MtpHead::MtpHead(Backend& backend, Weights weights, const Norm& final_norm)
    : Draft(backend, std::move(weights)),
      final_norm_(final_norm),
      token_norm_(take_norm("token_norm")),
      hidden_norm_(take_norm("hidden_norm")),
      join_{.matrix = weights_.matrices.at("join")},
      stack_(backend, weights_.layers),
      x_(backend),
      earlier_(backend),
      wide_(backend) {}

// Turns the embeddings in x into the layer's input. The first goes with the hidden row `first`, and
// the others with those of `later`.
void MtpHead::pair(Rows x, Rows first, Rows later, Phase phase) {
  const Rows pairs = wide_.rows(x.count, 2 * x.width);
  backend_.normalize(token_norm_, x, pairs, 0);
  backend_.normalize(hidden_norm_, first, pairs.part(0, 1), x.width);
  if (x.count > 1) backend_.normalize(hidden_norm_, later, pairs.part(1, later.count), x.width);
  backend_.project(join_, pairs, x, phase);
}

// With one layer, keys and values do not depend on attention, so the rest of it is left out.
void MtpHead::follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) {
  const Rows x = x_.rows(hidden.count, hidden.width);
  const Rows later = earlier_.rows(x.count, x.width).part(0, x.count - 1);
  backend_.embed(*weights_.embedding, tokens, x);
  if (x.count > 1) backend_.normalize(final_norm_, hidden.part(0, later.count), later, 0);
  pair(x, row_of(pass.state), later, pass.phase);

  const Layer& layer = weights_.layers.front();
  const Rows projected = wide_.rows(x.count, layer.input.matrix->rows());
  backend_.project(layer.input, x, projected, pass.phase);
  backend_.store_keys(std::get<Attention>(layer.mixer), projected, pass.window);

  for (const StateCheckpoint& save : pass.saves) commit(hidden.part(0, save.rows), save.to);
  if (pass.update == StateUpdate::advance) commit(hidden, pass.state);
}

void MtpHead::commit(Rows hidden, Slice state) {
  backend_.normalize(final_norm_, hidden.part(hidden.count - 1, 1), row_of(state), 0);
}

std::vector<Token> MtpHead::propose(std::span<const Token> tokens, uint32_t count,
                                    const Pass& pass) {
  const Rows x = x_.rows(1, join_.matrix->rows());
  const Rows own = earlier_.rows(1, x.width);
  return chain(count, [&](uint32_t step, Slice previous) {
    if (step == 0) {
      backend_.embed(*weights_.embedding, tokens, x);
    } else {
      backend_.normalize(weights_.head.norm, x, own, 0);
      backend_.embed_device_tokens(*weights_.embedding, previous, x);
    }
    pair(x, step == 0 ? row_of(pass.state) : own, {}, Phase::decode);
    KvWindow window = pass.window;
    window.position += step;
    window.start = std::min(std::max(window.start, 1U), window.position);
    stack_.run(x, {.window = window});
    return x;
  });
}

}  // namespace tokspur
