// What proposes the next tokens for a Model, which keeps it in step. It has parts of its own in
// each Sequence.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "model/layer_stack.h"

namespace tokspur {

// The draft that was loaded with a model.
struct DraftFacts {
  std::string_view kind;     // "mtp", "model" or "dflash"; empty if there is none
  uint32_t most_tokens = 0;  // in one proposal; 0 if there is none
  bool at_once = false;      // whether a proposal costs the same at any length
};

// The segments that it is given hold its own pages and state.
class Draft {
 public:
  virtual ~Draft() = default;
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  virtual DraftFacts facts() const = 0;
  // If so, it needs no hidden rows, and follow() may wait until several tokens have gathered.
  virtual bool reads_alone() const { return false; }

  // As a LayerStack::Visitor of the model's pass.
  virtual void observe(size_t /*layers_done*/, Rows /*x*/) {}
  // Reads the tokens of that pass, whose last layer gave `hidden`.
  virtual void follow(std::span<const Token> tokens, Rows hidden, const Pass& pass) = 0;
  // After a pass that kept the state, with the rows that were accepted. It allocates nothing.
  virtual void commit(Rows /*hidden*/, Slice /*state*/) {}

  // Reads all of `tokens` but the last for good, and drafts `count` tokens after the last. The
  // pages reach facts().most_tokens further if it drafts at once, and otherwise `count`.
  virtual std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                                     PassSegment segment) = 0;

  Rows logits() const { return logits_; }  // of the latest proposal
  std::span<const Layer> layers() const { return weights_.layers; }
  const Hash& hash() const { return weights_.hash; }

 protected:
  Draft(Backend& backend, Weights weights);

  // Drafts one token after another. step(i, previous) gives the hidden row of token i; the token
  // before it stays in the back end's memory.
  std::vector<Token> chain(uint32_t count, const std::function<Rows(uint32_t, Slice)>& step);
  void reserve_logits(uint32_t rows);
  std::vector<Token> downloaded_tokens(Slice tokens);

  Norm take_norm(const std::string& name);

  Backend& backend_;
  Weights weights_;  // a draft without an embedding and a head has the model's
  Rows logits_;
  Scratch chosen_;
  Scratch scores_;

 private:
  Scratch logit_scratch_;
};

// The draft that `options` name. `model` must outlive it.
std::unique_ptr<Draft> load_draft(Backend& backend, const Weights& model,
                                  const LoadOptions& options);

}  // namespace tokspur
