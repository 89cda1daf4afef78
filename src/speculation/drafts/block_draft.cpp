// DFlash and DFlash2: a few layers that fill in a whole block of masked tokens in one pass. What
// they attend to before the block is made from the rows that leave some of the model's layers,
// or from the mean of their streams.
#include <algorithm>
#include <utility>

#include "base/format.h"
#include "speculation/drafts/loaded_draft.h"

namespace tokspur {
namespace {

// What surrounds attention or a feed-forward. DFlash has only the norm.
struct Wrapping {
  Norm norm;
  Projection factors;
  std::unique_ptr<Buffer> base;
};

class BlockDraft final : public LoadedDraft {
 public:
  BlockDraft(Backend& backend, Weights weights, BlockSettings settings)
      : LoadedDraft(backend, std::move(weights)), settings_(std::move(settings)) {
    for (size_t i = 0; i < weights_.layers.size(); ++i) {
      Layer& layer = weights_.layers[i];
      wrappings_.push_back(wrapping(layer.input.norm, formatted("{}.attention_conv", i)));
      wrappings_.push_back(settings_.is_second_version()
                               ? wrapping(layer.feed_forward.norm, formatted("{}.mlp_conv", i))
                               : Wrapping());
    }
  }

  DraftFacts facts() const override { return {"dflash", settings_.size - 1, true}; }

  void observe(size_t layers_done, Streams& x) override {
    for (uint32_t i = 0; i < settings_.taps.size(); ++i) {
      if (settings_.taps[i] + 1 != layers_done) continue;
      const Rows joined = wide_.rows(x.all.count, join_.matrix->columns());
      const uint32_t hidden = join_.matrix->rows();
      if (x.all.width == hidden) {
        backend_.normalize({}, x.all, joined, i * hidden);
      } else {
        backend_.inject(x);
        backend_.average_streams(x.all, x.all.width / hidden, joined, i * hidden);
      }
    }
  }

  void follow(std::span<const Token> /*tokens*/, Rows hidden, const Pass& pass) override {
    const Rows joined = x_.rows(hidden.count, join_.matrix->rows());
    const Rows context = normalized_.rows(hidden.count, joined.width);
    backend_.project(join_, wide_.rows(hidden.count, join_.matrix->columns()), joined, pass.phase);
    backend_.normalize(context_norm_, joined, context, 0);
    for (const Layer& layer : weights_.layers) {
      const Rows projected = wide_.rows(hidden.count, layer.input.matrix->rows());
      backend_.project(layer.input, context, projected, pass.phase);
      backend_.write_kv(std::get<Attention>(layer.mixer), projected, pass);
    }
  }

  // The block always has the size that the draft was trained on. Its keys and values lie where the
  // model's next pass will write the true ones.
  std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                             PassSegment segment) override {
    const Rows x = embed_block(tokens.back());
    segment.rows = x.count;
    const Pass pass = {Phase::decode, {std::move(segment)}};
    for (size_t i = 0; i < weights_.layers.size(); ++i) {
      const Layer& layer = weights_.layers[i];
      const auto attend = [&](Rows in, Rows out) {
        const Rows projected = wide_.rows(x.count, layer.input.matrix->rows());
        backend_.project(layer.input, in, projected, Phase::decode);
        const auto& mixer = std::get<Attention>(layer.mixer);
        backend_.matmul(*mixer.output, backend_.attention(mixer, projected, pass),
                        Epilogue::add_to(out), Phase::decode);
      };
      const auto feed = [&](Rows rows) {
        add_feed_forward(backend_, layer.feed_forward, rows, Epilogue::add_to(rows), Phase::decode);
      };
      if (settings_.is_second_version()) {
        convolve_around(wrappings_[2 * i], x, [&](Rows rows) { attend(rows, rows); });
        convolve_around(wrappings_[2 * i + 1], x, feed);
      } else {
        const Rows normalized = normalized_.rows(x.count, x.width);
        backend_.normalize(wrappings_[2 * i].norm, x, normalized, 0);
        attend(normalized, x);
        feed(x);
      }
    }
    reserve_logits(count, weights_.head.matrix->rows());
    backend_.project(weights_.head, x.part(1, count), logits_, Phase::decode);
    const Rows scores = scores_.rows(count, settings_.candidates);
    const Slice candidates = chosen_.reserve(scores.slice().bytes);
    backend_.top_k(logits_, candidates, scores);
    return settings_.is_second_version()
               ? select(tokens.back(), x.part(1, count), candidates, scores)
               : downloaded_tokens(candidates);
  }

 private:
  // Takes the norm out of its sublayer, since the context and the convolution's output skip it.
  Wrapping wrapping(Norm& norm, const std::string& name) {
    Wrapping wrapping{.norm = std::exchange(norm, {})};
    if (settings_.is_second_version()) {
      wrapping.factors.matrix = weights_.matrices.at(name);
      wrapping.base = std::move(weights_.vectors.at(name));
    }
    return wrapping;
  }

  Rows embed_block(Token anchor) {
    const Rows x = x_.rows(settings_.size, join_.matrix->rows());
    std::vector<Token> tokens(x.count, settings_.mask);
    tokens.front() = anchor;
    backend_.embed(*weights_.embedding, tokens, x);
    // A quantised embedding may have lost the mask's row, which is tiny.
    if (const auto own = weights_.vectors.find("masks"); own != weights_.vectors.end()) {
      backend_.copy(x.part(1, x.count - 1).slice(), own->second->all());
    }
    return x;
  }

  // `sublayer` adds its output to the rows that it is given.
  void convolve_around(const Wrapping& wrapping, Rows x,
                       const std::function<void(Rows)>& sublayer) {
    const Rows normalized = normalized_.rows(x.count, x.width);
    const Rows both = convolved_.rows(2 * x.count, x.width);
    const Rows inner = both.part(0, x.count);
    TwoTaps taps{.base = wrapping.base->all().as<float>(),
                 .factors = factors_.rows(x.count, wrapping.factors.matrix->rows()),
                 .entered = both.part(x.count, x.count)};
    backend_.normalize(wrapping.norm, x, normalized, 0);
    backend_.project(wrapping.factors, normalized, taps.factors, Phase::decode);
    backend_.mix_taps(taps, normalized, inner);
    sublayer(inner);
    taps.side = TwoTaps::Side::leaving;
    backend_.mix_taps(taps, inner, x);
  }

  // Goes along the rows, and takes from each the candidate that best follows the token before it.
  // The codes of all candidates are looked up first, so that the host waits only once.
  std::vector<Token> select(Token anchor, Rows hidden, Slice candidates, Rows scores) {
    const uint32_t all = scores.count * scores.width;
    const uint32_t rank = settings_.rank;
    // Rows: each candidate as a predecessor, the anchor as one, each as a successor, and `hidden`.
    const Rows codes = wide_.rows(2 * all + 1 + hidden.count, rank);
    const Rows normalized = normalized_.rows(hidden.count, hidden.width);
    const Matrix& predecessors = *weights_.matrices.at("predecessors");
    backend_.embed_device_tokens(predecessors, candidates, codes.part(0, all));
    backend_.embed(predecessors, {&anchor, 1}, codes.part(all, 1));
    backend_.embed_device_tokens(*weights_.matrices.at("successors"), candidates,
                                 codes.part(all + 1, all));
    backend_.normalize(weights_.head.norm, hidden, normalized, 0);
    backend_.project({.matrix = weights_.matrices.at("selector")}, normalized,
                     codes.part(2 * all + 1, hidden.count), Phase::decode);

    const std::vector<Token> ids = downloaded_tokens(candidates);
    std::vector<float> totals(all);
    std::vector<float> values(size_t{codes.count} * rank);
    backend_.download(totals.data(), scores.slice());
    backend_.download(values.data(), codes.slice());
    const Rows host = {values.data(), codes.count, rank};

    std::vector<Token> path;
    for (uint32_t row = 0, before = all; row < hidden.count; ++row) {
      const uint32_t first = row * scores.width;
      for (uint32_t i = first; i < first + scores.width; ++i) {
        for (uint32_t r = 0; r < rank; ++r) {
          totals[i] +=
              host.row(before)[r] * host.row(2 * all + 1 + row)[r] * host.row(all + 1 + i)[r];
        }
      }
      const auto begin = totals.begin() + first;
      before = first + (std::max_element(begin, begin + scores.width) - begin);
      path.push_back(ids[before]);
    }
    return path;
  }

  BlockSettings settings_;
  Projection join_{.matrix = weights_.matrices.at("join")};
  Norm context_norm_ = take_norm("hidden_norm");
  std::vector<Wrapping> wrappings_;  // two for each layer
  Scratch wide_{backend_};           // the joined rows, and then each layer's projected ones
  Scratch x_{backend_};
  Scratch normalized_{backend_};
  Scratch convolved_{backend_};
  Scratch factors_{backend_};
};

}  // namespace

std::unique_ptr<Draft> make_block_draft(Backend& backend, Weights weights, BlockSettings settings) {
  return std::make_unique<BlockDraft>(backend, std::move(weights), std::move(settings));
}

}  // namespace tokspur
