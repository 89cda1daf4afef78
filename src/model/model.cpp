#include "model/model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

uint64_t flops_of(const Matrix& matrix) { return uint64_t{2} * matrix.rows() * matrix.columns(); }

}  // namespace

struct Model::Pass {
  Phase phase;
  StateUpdate update;
  KvWindow window;
  const Buffer* state;  // of all recurrent layers, or null
  const PrefillOptions& options;
  std::span<const Sequence> saved;  // whose states are to be filled, after options.save_after rows
};

Model::Model(Backend& backend, const ModelFiles& files, const LoadOptions& options)
    : backend_(backend),
      config_(files.config()),
      weights_(load_weights(backend, files, options)),
      page_bytes_(config_.count(MixerKind::attention) *
                  backend.page_bytes(attention_shape(config_, options))),
      state_bytes_(config_.count(MixerKind::delta_net) * config_.delta_net.state_bytes()),
      hidden_scratch_(backend),
      projected_scratch_(backend),
      verified_scratch_(backend),
      logit_scratch_(backend) {}

// Returns false if it was cancelled.
bool Model::forward(std::span<const Token> tokens, const Pass& pass) {
  const Rows x = hidden_scratch_.rows(tokens.size(), config_.hidden);
  backend_.embed(*weights_.embedding, tokens, x);
  size_t recurrent = 0;
  for (size_t i = 0; i < weights_.layers.size(); ++i) {
    if (pass.options.cancelled && pass.options.cancelled()) return false;
    const Layer& layer = weights_.layers[i];
    const Attention* attention = std::get_if<Attention>(&layer.mixer);
    const Rows projected = attention == nullptr && pass.update == StateUpdate::keep
                               ? verified_.part(recurrent * x.count, x.count)
                               : projected_scratch_.rows(x.count, layer.input.matrix->rows());

    backend_.project(layer.input, x, projected, pass.phase);
    if (attention != nullptr) {
      backend_.attend(*attention, projected, pass.window, x, pass.phase);
    } else {
      recur(std::get<DeltaNet>(layer.mixer), recurrent++, projected, x, pass);
    }
    backend_.feed_forward(layer.feed_forward, x, pass.phase);
    if (pass.options.observer) pass.options.observer(i, x);
  }
  hidden_ = x;
  return true;
}

// Runs the `index`th recurrent layer, and fills its part of each state that is to be saved.
void Model::recur(const DeltaNet& layer, size_t index, Rows projected, Rows x, const Pass& pass) {
  const Slice state = layer_state(*pass.state, index);
  if (pass.phase == Phase::decode) {
    return backend_.delta_net(layer, projected, state, pass.update, x, pass.phase);
  }
  std::vector<StateSave> saves;
  for (size_t i = 0; i < pass.saved.size(); ++i) {
    if (pass.saved[i].state_.get() == pass.state) continue;
    saves.push_back({pass.options.save_after[i], layer_state(*pass.saved[i].state_, index)});
  }
  backend_.delta_net_saving(layer, projected, state, saves, x, pass.phase);
}

std::optional<std::vector<Sequence>> Model::prefill(Sequence& sequence,
                                                    std::span<const Token> tokens,
                                                    const PrefillOptions& options) {
  // The pass works on a fork, since it may be stopped with only some layers done.
  Sequence next = sequence;
  const std::vector<Slice> pages = begin_pass(next, tokens);
  next.state_ = copy_of_state(sequence);
  next.length_ += tokens.size();

  std::vector<Sequence> saved;
  TOKSPUR_ASSERT(std::is_sorted(options.save_after.begin(), options.save_after.end()));
  for (const uint32_t rows : options.save_after) {
    TOKSPUR_ASSERT(rows >= 1 && rows <= tokens.size());
    Sequence& earlier = saved.emplace_back(next);
    if (rows == tokens.size()) continue;
    earlier.state_ = nullptr;
    earlier.truncate(sequence.length_ + rows);
    earlier.state_ = copy_of_state({});
  }

  const KvWindow window = {pages, sequence.length_};
  if (!forward(tokens,
               {Phase::prefill, StateUpdate::advance, window, next.state_.get(), options, saved})) {
    return std::nullopt;
  }
  sequence = std::move(next);
  return saved;
}

void Model::decode(Sequence& sequence, std::span<const Token> tokens,
                   const LayerObserver& observer) {
  TOKSPUR_ASSERT(tokens.size() <= kMaxDecodeRows);
  const std::vector<Slice> pages = begin_pass(sequence, tokens);
  advance(sequence, tokens.size(), [&](const Buffer* state) {
    forward(tokens, {Phase::decode,
                     StateUpdate::advance,
                     {pages, sequence.length_},
                     state,
                     PrefillOptions{.observer = observer}});
  });
}

void Model::verify(Sequence& sequence, std::span<const Token> tokens,
                   const LayerObserver& observer) {
  TOKSPUR_ASSERT(tokens.size() <= kMaxDecodeRows);
  const std::vector<Slice> pages = begin_pass(sequence, tokens);
  if (sequence.state_ == nullptr) sequence.state_ = copy_of_state(sequence);
  if (config_.is_recurrent()) {
    verified_ = verified_scratch_.rows(config_.count(MixerKind::delta_net) * tokens.size(),
                                       config_.delta_net.projected_width());
  }
  forward(tokens, {Phase::decode,
                   StateUpdate::keep,
                   {pages, sequence.length_},
                   sequence.state_.get(),
                   PrefillOptions{.observer = observer}});
  verified_at_ = sequence.length_;
}

void Model::commit(Sequence& sequence, uint32_t accepted) {
  TOKSPUR_ASSERT(verified_at_ == sequence.length_ && accepted <= hidden_.count);
  // The copy comes first, so that a refusal leaves the rows to be committed by another call.
  if (accepted > 0 && sequence.state_.use_count() != 1) sequence.state_ = copy_of_state(sequence);
  verified_at_.reset();
  if (accepted == 0) return sequence.truncate(sequence.length_);
  advance(sequence, accepted, [&](const Buffer* state) {
    size_t index = 0;
    for (const Layer& layer : weights_.layers) {
      if (const DeltaNet* mixer = std::get_if<DeltaNet>(&layer.mixer)) {
        backend_.commit(*mixer, verified_.part(index * hidden_.count, accepted),
                        layer_state(*state, index));
        ++index;
      }
    }
  });
}

void Model::logits(uint32_t first_row, std::span<float> out) {
  const size_t rows = out.size() / config_.vocabulary;
  TOKSPUR_ASSERT(out.size() % config_.vocabulary == 0);
  for (size_t done = 0; done < rows; done += kMaxDecodeRows) {
    const uint32_t count = std::min<size_t>(kMaxDecodeRows, rows - done);
    backend_.download(&out[done * config_.vocabulary], logit_rows(first_row + done, count).slice());
  }
}

Rows Model::logit_rows(uint32_t first_row, uint32_t count) {
  TOKSPUR_ASSERT(count <= kMaxDecodeRows && first_row + count <= hidden_.count);
  const Rows logits = logit_scratch_.rows(count, config_.vocabulary);
  // Always the decode arithmetic, which serves any row count and reads the head's weights once.
  backend_.project(weights_.head, hidden_.part(first_row, count), logits, Phase::decode);
  return logits;
}

void Model::release_verification() {
  verified_at_.reset();
  verified_scratch_.release();
  logit_scratch_.release();
}

std::vector<Token> Model::propose(Sequence& /*sequence*/, Token /*next*/, uint32_t count) {
  TOKSPUR_ASSERT(!verified_at_ && std::min(count, draft_facts_.most_tokens) == 0);
  return {};
}

Sequence Model::blank_sequence(const Sequence& prefix, uint32_t length) {
  TOKSPUR_ASSERT(prefix.length_ < length);
  Sequence blank;
  blank.length_ = length;
  blank.pages_.assign(prefix.pages_.begin(), prefix.pages_.begin() + prefix.length_ / kPageTokens);
  while (blank.pages_.size() * kPageTokens < length) {
    blank.pages_.push_back(backend_.allocate(page_bytes_, Use::kv_pages));
  }
  blank.state_ = copy_of_state({});
  return blank;
}

// Checks the tokens, and gives the sequence pages for them that it shares with no other.
std::vector<Slice> Model::begin_pass(Sequence& sequence, std::span<const Token> tokens) {
  TOKSPUR_ASSERT(!tokens.empty());
  for (const Token token : tokens) {
    if (token < 0 || static_cast<uint32_t>(token) >= config_.vocabulary) {
      throw RequestError("", formatted("token id {} is outside the model's vocabulary of {}", token,
                                       config_.vocabulary));
    }
  }
  hidden_ = {};
  verified_at_.reset();

  sequence.truncate(sequence.length_);  // drops the pages of rows that were never committed
  std::vector<std::shared_ptr<const Buffer>>& pages = sequence.pages_;
  if (sequence.length_ % kPageTokens != 0 && pages.back().use_count() > 1) {
    std::unique_ptr<Buffer> own = backend_.allocate(page_bytes_, Use::kv_pages);
    backend_.copy(own->all(), pages.back()->all());
    pages.back() = std::move(own);
  }
  while (pages.size() * kPageTokens < sequence.length_ + tokens.size()) {
    pages.push_back(backend_.allocate(page_bytes_, Use::kv_pages));
  }

  std::vector<Slice> slices(pages.size());
  for (size_t i = 0; i < pages.size(); ++i) slices[i] = pages[i]->all();
  return slices;
}

// Lets `step` move the sequence's state in place, past `rows` rows.
void Model::advance(Sequence& sequence, uint32_t rows,
                    const std::function<void(const Buffer*)>& step) {
  if (sequence.state_.use_count() != 1) sequence.state_ = copy_of_state(sequence);
  try {
    step(sequence.state_.get());
  } catch (...) {
    if (config_.is_recurrent()) sequence = {};  // its layers stand at different tokens
    throw;
  }
  sequence.length_ += rows;
  sequence.truncate(sequence.length_);
}

// Zeros for a sequence that has no state yet, and null for a model that needs none.
std::shared_ptr<const Buffer> Model::copy_of_state(const Sequence& sequence) {
  if (state_bytes_ == 0) return nullptr;
  std::unique_ptr<Buffer> state = backend_.allocate(state_bytes_, Use::recurrent_state);
  if (sequence.state_ != nullptr) backend_.copy(state->all(), sequence.state_->all());
  return state;
}

Slice Model::layer_state(const Buffer& state, size_t index) const {
  const size_t bytes = config_.delta_net.state_bytes();
  return state.all().part(index * bytes, bytes);
}

ModelCosts Model::costs() const {
  const AttentionShape& shape = config_.attention;
  ModelCosts costs{
      .weight_bytes = weights_.head.matrix->bytes(),
      .head_flops = flops_of(*weights_.head.matrix),
      .attention_flops =
          4 * config_.count(MixerKind::attention) * shape.query_heads * shape.head_dim,
      .kv_bytes_per_token = page_bytes_ / kPageTokens,
      .recurrent_state_bytes = state_bytes_,
  };
  // `products` is 2 for a gate_up, whose rows are those of its gates.
  const auto add = [&](const Matrix& matrix, uint32_t products = 1, uint32_t used = 1,
                       uint32_t count = 1) {
    costs.weight_bytes += matrix.bytes() * used / count;
    costs.layer_flops += flops_of(matrix) * products * used / count;
  };
  for (const Layer& layer : weights_.layers) {
    add(*layer.input.matrix);
    std::visit([&](const auto& mixer) { add(*mixer.output); }, layer.mixer);
    if (layer.feed_forward.gate_up != nullptr) {
      add(*layer.feed_forward.gate_up, 2);
      add(*layer.feed_forward.down);
    }
    if (const std::optional<Experts>& experts = layer.feed_forward.experts) {
      add(*experts->router);
      add(*experts->gate_up, 2, experts->used, experts->count);
      add(*experts->down, 1, experts->used, experts->count);
    }
  }
  return costs;
}

}  // namespace tokspur
