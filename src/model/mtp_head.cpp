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

// Turns the embeddings in x into the layer's input. The other half of each pair is in place.
void MtpHead::join(Rows x, Rows pairs, Phase phase) {
  backend_.normalize(token_norm_, x, pairs, 0);
  backend_.project(join_, pairs, x, phase);
}

// With one layer, keys and values do not depend on attention, so the rest of it is left out.
void MtpHead::follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) {
  const Rows x = x_.rows(hidden.count, hidden.width);
  const Rows pairs = wide_.rows(x.count, 2 * x.width);
  const Rows earlier = earlier_.rows(x.count, x.width);
  backend_.embed(*weights_.embedding, tokens, x);
  for (const PassSegment& segment : pass.segments) {
    // Its first token goes with the state, and each other one with the hidden row before it.
    backend_.normalize(hidden_norm_, row_of(segment.state), segment.of(pairs).part(0, 1), x.width);
    if (segment.rows == 1) continue;
    const Rows later = earlier.part(0, segment.rows - 1);
    backend_.normalize(final_norm_, segment.of(hidden).part(0, later.count), later, 0);
    backend_.normalize(hidden_norm_, later, segment.of(pairs).part(1, later.count), x.width);
  }
  join(x, pairs, pass.phase);

  const Layer& layer = weights_.layers.front();
  const Rows projected = wide_.rows(x.count, layer.input.matrix->rows());
  backend_.project(layer.input, x, projected, pass.phase);
  backend_.write_kv(std::get<Attention>(layer.mixer), projected, pass);

  for (const PassSegment& segment : pass.segments) {
    for (const StateCheckpoint& checkpoint : segment.checkpoints) {
      commit(segment.of(hidden).part(0, checkpoint.rows), checkpoint.to);
    }
    if (segment.update == StateUpdate::advance) commit(segment.of(hidden), segment.state);
  }
}

void MtpHead::commit(Rows hidden, Slice state) {
  backend_.normalize(final_norm_, hidden.part(hidden.count - 1, 1), row_of(state), 0);
}

std::vector<Token> MtpHead::propose(std::span<const Token> tokens, uint32_t count,
                                    PassSegment segment) {
  const Rows x = x_.rows(1, join_.matrix->rows());
  const Rows own = earlier_.rows(1, x.width);
  return chain(count, [&](uint32_t step, Slice previous) {
    if (step == 0) {
      backend_.embed(*weights_.embedding, tokens, x);
    } else {
      backend_.normalize(weights_.head.norm, x, own, 0);
      backend_.embed_device_tokens(*weights_.embedding, previous, x);
    }
    const Rows pairs = wide_.rows(1, 2 * x.width);
    backend_.normalize(hidden_norm_, step == 0 ? row_of(segment.state) : own, pairs, x.width);
    join(x, pairs, Phase::decode);
    segment.start = std::min(std::max(segment.start, 1U), segment.position);
    stack_.run(x, {Phase::decode, {segment}});
    ++segment.position;
    return x;
  });
}

}  // namespace tokspur
