// What guesses the next tokens for a Model, which keeps it in step. Its keys and values follow the
// model's in every page, and its state follows the model's state.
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

// Each Pass has the draft's own part of the states, and its window starts where the draft's memory
// does.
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

  // Reads all of `tokens` but the last for good, and guesses `count` tokens after the last. The
  // pages reach facts().most_tokens further if it guesses at once, and otherwise `count`.
  virtual std::vector<Token> propose(std::span<const Token> tokens, uint32_t count,
                                     const Pass& pass) = 0;

  Rows logits() const { return logits_; }  // of the latest proposal
  const Hash& hash() const { return weights_.hash; }

 protected:
  Draft(Backend& backend, Weights weights);

  // Guesses one token after another. step(i, previous) gives the hidden row of guess i; the guess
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

// The draft that `options` name. Its layers' bytes start at `page_offset` in each page. `model`
// must outlive it.
std::unique_ptr<Draft> load_draft(Backend& backend, const Weights& model, size_t page_offset,
                                  const LoadOptions& options);

}  // namespace tokspur
