// A whole model of the same vocabulary, as a draft.
#include <algorithm>
#include <utility>

#include "speculation/drafts/loaded_draft.h"

namespace tokspur {
namespace {

class SmallModel final : public LoadedDraft {
 public:
  using LoadedDraft::LoadedDraft;

  DraftFacts facts() const override { return {"model", 15}; }
  bool is_standalone() const override { return true; }

  void follow(std::span<const Token> tokens, Rows /*hidden*/, const Pass& pass) override {
    stack_.run(embedded(tokens), pass);
  }

  // The first step also follows the tokens that have gathered, and checkpoints the state after
  // them.
  std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                             PassSegment segment) override {
    if (const Slice state = segment.state; state.bytes > 0) {
      segment.state = drafting_state_.reserve(state.bytes);
      backend_.copy(segment.state, state);
      if (segment.rows > 1) segment.checkpoints = {{segment.rows - 1, state}};
    }
    Rows x = embedded(tokens);
    return chain(tokens.back(), count, [&](uint32_t step, Slice previous) {
      if (step > 0) {
        const Rows embeddings = stack_.embedding_rows(x);
        backend_.embed_device_tokens(*weights_.embedding, previous, embeddings);
        scale_embedded(backend_, weights_, embeddings);
        stack_.spread(embeddings, x);
      }
      stack_.run(x, {Phase::decode, {segment}});
      segment.position += std::exchange(segment.rows, 1);
      segment.checkpoints.clear();
      return x = x.part(x.count - 1, 1);
    });
  }

 private:
  // Models of one vocabulary may pad it to different sizes. A prompt of ids can hold such padding.
  Rows embedded(std::span<const Token> tokens) {
    const Matrix& table = *weights_.embedding;
    std::vector<Token> known(tokens.begin(), tokens.end());
    for (Token& token : known) token = std::min(token, static_cast<Token>(table.rows() - 1));
    const uint32_t streams = weights_.head_mix ? weights_.head_mix->streams : 1;
    const Rows x = x_.rows(tokens.size(), streams * table.columns());
    const Rows embeddings = stack_.embedding_rows(x);
    backend_.embed(table, known, embeddings);
    scale_embedded(backend_, weights_, embeddings);
    stack_.spread(embeddings, x);
    return x;
  }

  LayerStack stack_{backend_, weights_.layers};
  Scratch x_{backend_};
  Scratch drafting_state_{backend_};
};

}  // namespace

std::unique_ptr<Draft> make_small_model(Backend& backend, Weights weights) {
  return std::make_unique<SmallModel>(backend, std::move(weights));
}

}  // namespace tokspur
