// The MTP head of a model with several residual streams. It joins the token's embedding to each
// stream of the residual from before that token, which it takes before the model's last mix:
//
//   X'[s] = hidden_join * N(X)[s] + token_join * N(embedding)
//
// Its layer's output is X for the next draft token. Pairs are stored as in mtp_head.cpp, so the
// blocks of its sparse attention start one pair earlier than in training. The state is the last
// N(X).
#include <algorithm>
#include <utility>

#include "speculation/drafts/loaded_draft.h"

namespace tokspur {
namespace {

class StreamsMtpHead final : public LoadedDraft {
 public:
  using LoadedDraft::LoadedDraft;

  DraftFacts facts() const override { return {"mtp", 7}; }

  void follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) override {
    const Rows earlier = earlier_.rows(hidden.count, hidden.width);
    for (const PassSegment& segment : pass.segments) {
      // Its first token goes with the state, and each other one with the row before it.
      backend_.copy(segment.of(earlier).part(0, 1).slice(), segment.state);
      if (segment.rows == 1) continue;
      backend_.normalize_streams(hidden_norm_, streams_,
                                 segment.of(hidden).part(0, segment.rows - 1),
                                 segment.of(earlier).part(1, segment.rows - 1));
    }
    const Rows embeddings = embeddings_.rows(hidden.count, width_);
    const Rows x = x_.rows(hidden.count, hidden.width);
    backend_.embed(*weights_.embedding, tokens, embeddings);
    join(embeddings, earlier, x, pass.phase);
    stack_.write_kv(x, pass);

    for (const PassSegment& segment : pass.segments) {
      for (const StateCheckpoint& checkpoint : segment.checkpoints) {
        commit(segment.of(hidden).part(0, checkpoint.rows), checkpoint.to);
      }
      if (segment.update == StateUpdate::advance) commit(segment.of(hidden), segment.state);
    }
  }

  void commit(Rows hidden, Slice state) override {
    backend_.normalize_streams(hidden_norm_, streams_, hidden.part(hidden.count - 1, 1),
                               row_of(state));
  }

  std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                             PassSegment segment) override {
    const Rows embedding = embeddings_.rows(1, width_);
    const Rows x = x_.rows(1, streams_ * width_);
    const Rows own = earlier_.rows(1, x.width);
    return chain(tokens.back(), count, [&](uint32_t step, Slice previous) {
      if (step == 0) {
        backend_.embed(*weights_.embedding, tokens, embedding);
      } else {
        backend_.normalize_streams(hidden_norm_, streams_, x, own);
        backend_.embed_device_tokens(*weights_.embedding, previous, embedding);
      }
      join(embedding, step == 0 ? row_of(segment.state) : own, x, Phase::decode);
      segment.start = std::min(std::max(segment.start, 1U), segment.position);
      stack_.run(x, {Phase::decode, {segment}});
      ++segment.position;
      return x;
    });
  }

 private:
  Rows row_of(Slice state) const { return {state.as<float>(), 1, streams_ * width_}; }

  // Each stream is a row of its own to the second matrix, so there may be more than a pass can
  // have.
  void join(Rows embeddings, Rows earlier, Rows x, Phase phase) {
    const Rows joined = stack_.embedding_rows(x);
    backend_.project(token_join_, embeddings, joined, phase);
    stack_.spread(joined, x);
    const Rows in = {earlier.address, streams_ * x.count, width_};
    const Rows out = {x.address, in.count, width_};
    const uint32_t most = phase == Phase::decode ? kMaxDecodeRows : backend_.prefill_rows();
    for (uint32_t first = 0; first < in.count; first += most) {
      const uint32_t rows = std::min(most, in.count - first);
      backend_.matmul(*hidden_join_.matrix, Normed{hidden_join_.norm, in.part(first, rows)},
                      Epilogue::add_to(out.part(first, rows)), phase);
    }
  }

  uint32_t streams_ = weights_.head_mix->streams;
  uint32_t width_ = weights_.head_mix->hidden();  // of one stream
  Norm hidden_norm_ = take_norm("hidden_norm");
  Projection hidden_join_{.matrix = weights_.matrices.at("hidden_join")};
  Projection token_join_{take_norm("token_norm"), weights_.matrices.at("token_join")};
  LayerStack stack_{backend_, weights_.layers};
  Scratch embeddings_{backend_};
  Scratch earlier_{backend_};
  Scratch x_{backend_};
};

}  // namespace

std::unique_ptr<Draft> make_streams_mtp_head(Backend& backend, Weights weights) {
  return std::make_unique<StreamsMtpHead>(backend, std::move(weights));
}

}  // namespace tokspur
