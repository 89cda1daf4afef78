#include "model/model.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "base/numbers.h"
#include "model/draft_files.h"

namespace tokspur {
namespace {

// A draft that reads alone does so when this many tokens have gathered, unless it is asked for a
// proposal first. Rounds that do without it then share the cost of its weights.
constexpr size_t kDraftBatch = 32;

uint64_t flops_of(const Matrix& matrix) { return uint64_t{2} * matrix.rows() * matrix.columns(); }

}  // namespace

Model::Model(Backend& backend, const ModelFiles& files, const LoadOptions& options)
    : backend_(backend),
      config_(files.config()),
      weights_(load_weights(backend, source_of(files), options)),
      stack_(backend, weights_.layers),
      own_bytes_{page_bytes(backend, config_, options), config_.state_bytes()},
      all_bytes_(own_bytes_),
      hidden_scratch_(backend),
      logit_scratch_(backend) {
  if (options.draft == nullptr) return;
  draft_ = load_draft(backend, weights_, own_bytes_.page, options);
  draft_facts_ = draft_->facts();
  all_bytes_.page += page_bytes(backend, options.draft->source().config, options);
  all_bytes_.state += options.draft->state_bytes();
}

// For rows that follow the sequence, with the draft's view of the pages.
Pass Model::pass_over(const Sequence& sequence, std::span<const Slice> pages, Phase phase) const {
  return {phase,
          {pages, sequence.length_, sequence.draft_start_},
          sequence.state_ != nullptr ? sequence.state_->all() : Slice()};
}

Pass Model::draft_pass(const Pass& pass) const {
  return pass.part(own_bytes_.state, all_bytes_.state - own_bytes_.state);
}

// Returns false if it was cancelled.
bool Model::forward(std::span<const Token> tokens, const Pass& pass,
                    const std::function<bool()>& cancelled) {
  const Rows x = hidden_scratch_.rows(tokens.size(), config_.hidden);
  backend_.embed(*weights_.embedding, tokens, x);
  Pass own = pass;
  own.window.start = 0;
  const auto visit = [&](size_t layers_done, Rows rows) {
    if (draft_ != nullptr) draft_->observe(layers_done, rows);
    return layers_done == weights_.layers.size() || !cancelled || !cancelled();
  };
  if (!stack_.run(x, own, visit)) return false;
  if (draft_ != nullptr && (pass.phase == Phase::prefill || !draft_->reads_alone())) {
    draft_->follow(tokens, x, draft_pass(pass));
  }
  hidden_ = x;
  return true;
}

std::optional<std::vector<Sequence>> Model::prefill(Sequence& sequence,
                                                    std::span<const Token> tokens,
                                                    const PrefillOptions& options) {
  begin_pass(tokens);
  // The pass works on a fork, since it may be stopped with only some layers done.
  Sequence next = sequence;
  own_state(next);
  catch_up_draft(next);
  const std::vector<Slice> pages = own_pages(next, tokens.size());
  Pass pass = pass_over(next, pages, Phase::prefill);
  next.length_ += tokens.size();

  std::vector<Sequence> saved;
  TOKSPUR_ASSERT(std::is_sorted(options.checkpoint_after.begin(), options.checkpoint_after.end()));
  for (const uint32_t rows : options.checkpoint_after) {
    TOKSPUR_ASSERT(rows >= 1 && rows <= tokens.size());
    Sequence& earlier = saved.emplace_back(next);
    if (rows == tokens.size()) continue;
    earlier.state_ = nullptr;
    earlier.truncate(sequence.length_ + rows);
    earlier.state_ = zero_state();
    if (earlier.state_ != nullptr) pass.saves.push_back({rows, earlier.state_->all()});
  }

  if (!forward(tokens, pass, options.cancelled)) return std::nullopt;
  sequence = std::move(next);
  return saved;
}

void Model::decode(Sequence& sequence, std::span<const Token> tokens) {
  TOKSPUR_ASSERT(tokens.size() <= kMaxDecodeRows);
  begin_pass(tokens);
  catch_up_draft_if_due(sequence);
  const std::vector<Slice> pages = own_pages(sequence, tokens.size());
  own_state(sequence);
  advance(sequence, tokens, [&] { forward(tokens, pass_over(sequence, pages, Phase::decode)); });
}

void Model::verify(Sequence& sequence, std::span<const Token> tokens) {
  TOKSPUR_ASSERT(tokens.size() <= kMaxDecodeRows);
  begin_pass(tokens);
  catch_up_draft_if_due(sequence);
  const std::vector<Slice> pages = own_pages(sequence, tokens.size());
  if (sequence.state_ == nullptr) own_state(sequence);
  Pass pass = pass_over(sequence, pages, Phase::decode);
  pass.update = StateUpdate::keep;
  forward(tokens, pass);
  verified_.assign(tokens.begin(), tokens.end());
  verified_at_ = sequence.length_;
}

void Model::commit(Sequence& sequence, uint32_t accepted) {
  TOKSPUR_ASSERT(verified_at_ == sequence.length_ && accepted <= hidden_.count);
  // The copy comes first, so that a refusal leaves the rows to be committed by another call.
  if (accepted > 0) own_state(sequence);
  verified_at_.reset();
  if (accepted == 0) return sequence.truncate(sequence.length_);
  advance(sequence, std::span(verified_).first(accepted), [&] {
    const Pass pass = pass_over(sequence, {}, Phase::decode);
    stack_.commit(accepted, pass.state);
    if (draft_ != nullptr) draft_->commit(hidden_.part(0, accepted), draft_pass(pass).state);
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
  // What follows the rows is for highest().
  const Rows logits = {logit_scratch_.rows(count, config_.vocabulary + 2 * kMaxTopLogits).address,
                       count, config_.vocabulary};
  // Always the decode arithmetic, which serves any row count and reads the head's weights once.
  backend_.project(weights_.head, hidden_.part(first_row, count), logits, Phase::decode);
  return logits;
}

TopLogits Model::highest(Rows logits, uint32_t count) {
  TOKSPUR_ASSERT(count <= std::min(kMaxTopLogits, logits.width));
  // The scores and then the tokens, so that one download brings both.
  const Rows both = {logits.row(logits.count), 2 * logits.count, count};
  backend_.top_k(logits, both.part(logits.count, logits.count).slice(), both.part(0, logits.count));
  const size_t listed = size_t{logits.count} * count;
  TopLogits highest = {count, std::vector<Token>(listed), std::vector<float>(2 * listed)};
  backend_.download(highest.logits.data(), both.slice());
  std::memcpy(highest.tokens.data(), &highest.logits[listed], listed * sizeof(Token));
  highest.logits.resize(listed);
  return highest;
}

void Model::release_verification() {
  verified_at_.reset();
  stack_.release_verification();
  logit_scratch_.release();
}

std::vector<Token> Model::propose(Sequence& sequence, Token next, uint32_t count) {
  count = std::min(count, draft_facts_.most_tokens);
  if (count == 0) return {};
  TOKSPUR_ASSERT(next >= 0 && static_cast<uint32_t>(next) < config_.vocabulary);
  verified_at_.reset();
  catch_up_draft_if_due(sequence);
  const std::vector<Slice> pages =
      own_pages(sequence, draft_facts_.at_once ? draft_facts_.most_tokens + 1 : count);
  if (sequence.state_ == nullptr || !sequence.unread_.empty()) own_state(sequence);
  Pass pass = draft_pass(pass_over(sequence, pages, Phase::decode));
  pass.window.position -= sequence.unread_.size();
  std::vector<Token> tokens = sequence.unread_;
  tokens.push_back(next);
  std::vector<Token> draft_tokens = draft_->propose(tokens, count, pass);
  sequence.unread_.clear();
  // A small model may pad its vocabulary further.
  const auto foreign = [&](Token id) { return static_cast<uint32_t>(id) >= config_.vocabulary; };
  draft_tokens.erase(std::find_if(draft_tokens.begin(), draft_tokens.end(), foreign),
                     draft_tokens.end());
  return draft_tokens;
}

// The number changes with the layout or the meaning of any draft's bytes.
std::optional<Hash> Model::draft_fingerprint() const {
  return draft_ != nullptr ? std::optional(draft_->hash().then("draft 1")) : std::nullopt;
}

void Model::catch_up_draft(Sequence& sequence) {
  std::vector<Token>& unread = sequence.unread_;
  while (!unread.empty()) {
    const std::vector<Slice> pages = own_pages(sequence, 0);
    own_state(sequence);
    Pass pass = draft_pass(pass_over(sequence, pages, Phase::decode));
    pass.window.position -= unread.size();
    const uint32_t rows = std::min<size_t>(unread.size(), kMaxDecodeRows);
    draft_->follow(std::span(unread).first(rows), {}, pass);
    unread.erase(unread.begin(), unread.begin() + rows);
  }
}

void Model::catch_up_draft_if_due(Sequence& sequence) {
  if (sequence.unread_.size() >= kDraftBatch) catch_up_draft(sequence);
}

Sequence Model::blank_sequence(const Sequence& prefix, uint32_t length) {
  TOKSPUR_ASSERT(prefix.length_ < length);
  const uint32_t shared = prefix.length_ / kPageTokens;
  Sequence blank;
  blank.length_ = length;
  blank.own_bytes_ = own_bytes_;
  blank.draft_start_ = std::min(prefix.draft_start_, shared * kPageTokens);
  blank.pages_.assign(prefix.pages_.begin(), prefix.pages_.begin() + shared);
  while (blank.pages_.size() * kPageTokens < length) {
    blank.pages_.push_back(backend_.allocate(all_bytes_.page, Use::kv_pages));
  }
  blank.state_ = zero_state();
  return blank;
}

// Checks its tokens, and forgets the pass before.
void Model::begin_pass(std::span<const Token> tokens) {
  TOKSPUR_ASSERT(!tokens.empty());
  for (const Token token : tokens) {
    if (token < 0 || static_cast<uint32_t>(token) >= config_.vocabulary) {
      throw RequestError("", formatted("token id {} is outside the model's vocabulary of {}", token,
                                       config_.vocabulary));
    }
  }
  hidden_ = {};
  verified_at_.reset();
}

// Gives the sequence pages that it shares with no other, for `rows` more rows and for the tokens
// that its draft has yet to read. Returns all its pages.
std::vector<Slice> Model::own_pages(Sequence& sequence, size_t rows) {
  std::vector<std::shared_ptr<const Buffer>>& pages = sequence.pages_;
  sequence.own_bytes_ = own_bytes_;
  const size_t needed = divide_up(sequence.length_ + rows, kPageTokens);
  if (pages.size() > needed) pages.resize(needed);  // of rows that were never committed
  for (size_t i = (sequence.length_ - sequence.unread_.size()) / kPageTokens; i < needed; ++i) {
    if (i < pages.size() && pages[i].use_count() == 1) continue;
    std::unique_ptr<Buffer> own = backend_.allocate(all_bytes_.page, Use::kv_pages);
    if (i * kPageTokens < sequence.length_) backend_.copy(own->all(), pages[i]->all());
    pages.resize(std::max(pages.size(), i + 1));
    pages[i] = std::move(own);
  }

  std::vector<Slice> slices(pages.size());
  for (size_t i = 0; i < pages.size(); ++i) slices[i] = pages[i]->all();
  return slices;
}

// Gives the sequence a state that it shares with no other: a copy, or zeros if it had none.
void Model::own_state(Sequence& sequence) {
  if (sequence.state_.use_count() == 1) return;
  std::shared_ptr<const Buffer> own = zero_state();
  if (sequence.state_ != nullptr) backend_.copy(own->all(), sequence.state_->all());
  sequence.state_ = std::move(own);
}

// Lets `step` move the sequence's own state in place, past the tokens.
void Model::advance(Sequence& sequence, std::span<const Token> tokens,
                    const std::function<void()>& step) {
  try {
    step();
  } catch (...) {
    if (config_.is_recurrent()) sequence = {};  // its layers stand at different tokens
    throw;
  }
  sequence.length_ += tokens.size();
  sequence.truncate(sequence.length_);
  if (draft_ != nullptr && draft_->reads_alone()) {
    sequence.unread_.insert(sequence.unread_.end(), tokens.begin(), tokens.end());
  }
}

// Null for a model that needs none.
std::shared_ptr<const Buffer> Model::zero_state() {
  if (all_bytes_.state == 0) return nullptr;
  return backend_.allocate(all_bytes_.state, Use::recurrent_state);
}

ModelCosts Model::costs() const {
  const auto query_width = [](const LayerSpec& layer) {
    return layer.attention.shape.query_heads * layer.attention.shape.head_dim;
  };
  return {
      .weight_bytes = weights_.layer_bytes + weights_.head.matrix->bytes(),
      .layer_flops = weights_.layer_flops,
      .head_flops = flops_of(*weights_.head.matrix),
      .attention_flops = 4 * config_.sum(MixerKind::attention, query_width),
      .kv_bytes_per_token = all_bytes_.page / kPageTokens,
      .recurrent_state_bytes = all_bytes_.state,
  };
}

}  // namespace tokspur
