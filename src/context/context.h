// The sequence that the model is working on, and a few earlier ones to resume from.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "model/model.h"

namespace tokspur {

// Used from the back end's thread. Saved sequences are optional: when the ledger refuses an
// allocation they are dropped, one by one, before the work fails with MemoryError.
class Context {
 public:
  static constexpr size_t kMaxSaved = 12;

  explicit Context(Model& model) : model_(model) {}

  // Starts from the longest prefix of `prompt` that is held, short of its last token, which must
  // be read to give logits. Returns that prefix's length.
  size_t resume(std::span<const Token> prompt);

  // Reads the rest of `prompt`, and returns the row of the model's latest pass that holds its last
  // token. If cancelled, returns nothing and keeps the chunks that were finished.
  // `boundaries` are lengths of prefixes that later prompts are likely to share.
  std::optional<uint32_t> read(std::span<const Token> prompt, std::vector<size_t> boundaries,
                               const std::function<bool()>& cancelled);

  // Decodes one token, as row 0 of a pass.
  void append(Token token);

  // Calls `work` until the ledger lets it finish.
  void with_room(const std::function<void()>& work);

  // Forgets everything, after a failure that may have damaged it.
  void clear();

 private:
  struct Timeline {
    std::vector<Token> tokens;
    Sequence sequence;
    bool passed = false;  // a later prompt went through it, and has no boundary here
  };

  bool read_chunk(std::span<const Token> chunk, std::vector<uint32_t> save_after,
                  const std::function<bool()>& cancelled);
  void rank_saved(std::span<const Token> prompt, std::span<const size_t> boundaries);
  void save(Timeline timeline);
  void drop_one();

  Model& model_;
  Timeline live_;
  std::vector<Timeline> saved_;  // the least recently used first
};

}  // namespace tokspur
