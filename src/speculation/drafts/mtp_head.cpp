// A model's own head for multi-token prediction: one more layer, which takes a token together with
// the model's hidden row from before that token, and predicts the token after.
//
// The pair is stored at the position of its token, one later than in training. Rotation is
// relative, so the scores are the same, and a page depends on no token beyond its own. Position 0
// has no pair, and is never seen. The state is the last hidden row, after the model's final norm.
#include <algorithm>
#include <utility>

#include "speculation/drafts/loaded_draft.h"

namespace tokspur {
namespace {

class MtpHead final : public LoadedDraft {
 public:
  MtpHead(Backend& backend, Weights weights, const Norm& final_norm)
      : LoadedDraft(backend, std::move(weights)), final_norm_(final_norm) {}

  // The longest run for which an acceptance rate is published.
  DraftFacts facts() const override { return {"mtp", 7}; }

  // With one layer, keys and values do not depend on attention, so the rest of it is left out.
  void follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) override {
    const Rows x = x_.rows(hidden.count, hidden.width);
    const Rows pairs = wide_.rows(x.count, 2 * x.width);
    const Rows earlier = earlier_.rows(x.count, x.width);
    backend_.embed(*weights_.embedding, tokens, x);
    for (const PassSegment& segment : pass.segments) {
      // Its first token goes with the state, and each other one with the hidden row before it.
      backend_.normalize(hidden_norm_, row_of(segment.state), segment.of(pairs).part(0, 1),
                         x.width);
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

  void commit(Rows hidden, Slice state) override {
    backend_.normalize(final_norm_, hidden.part(hidden.count - 1, 1), row_of(state), 0);
  }

  std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                             PassSegment segment) override {
    const Rows x = x_.rows(1, join_.matrix->rows());
    const Rows own = earlier_.rows(1, x.width);
    return chain(tokens.back(), count, [&](uint32_t step, Slice previous) {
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

 private:
  Rows row_of(Slice state) const { return {state.as<float>(), 1, join_.matrix->rows()}; }

  // Turns the embeddings in x into the layer's input. The other half of each pair is in place.
  void join(Rows x, Rows pairs, Phase phase) {
    backend_.normalize(token_norm_, x, pairs, 0);
    backend_.project(join_, pairs, x, phase);
  }

  const Norm& final_norm_;
  Norm token_norm_ = take_norm("token_norm");
  Norm hidden_norm_ = take_norm("hidden_norm");
  Projection join_{.matrix = weights_.matrices.at("join")};
  LayerStack stack_{backend_, weights_.layers};
  Scratch x_{backend_};
  Scratch earlier_{backend_};
  Scratch wide_{backend_};  // the pairs, and then their keys and values
};

}  // namespace

std::unique_ptr<Draft> make_mtp_head(Backend& backend, Weights weights, const Norm& final_norm) {
  return std::make_unique<MtpHead>(backend, std::move(weights), final_norm);
}

}  // namespace tokspur
