// The sequence that the model is working on, and the tree of those that it can resume from.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "cache/backing_store.h"
#include "cache/prefix_tree.h"
#include "memory/ledger.h"
#include "model/model.h"

namespace tokspur {

struct PrefixCacheOptions {
  // For KV pages and recurrent states together. By default, half of what the ledger has left, or
  // what one conversation of `context` tokens needs if that is more.
  std::optional<uint64_t> budget;
  size_t context = 0;
  BackingStore* lower = nullptr;
};

struct CacheHit {
  size_t reused = 0;
  size_t seen = 0;       // the prefix that an earlier turn had too
  bool differs = false;  // that turn went on with other tokens
};

struct PrefixCacheUsage {
  uint64_t budget = 0;
  uint64_t bytes = 0;
  size_t sequences = 0;
  size_t tokens = 0;
  uint64_t evictions = 0;
};

// Used from the back end's thread. A turn is begin_request(), read(), any number of append() and
// save(), and end_request(). Saved sequences are optional: they are dropped to keep within the
// budget after each pass, and when the ledger refuses an allocation, before work fails with
// MemoryError.
class PrefixCache {
 public:
  using Interruption = std::function<bool()>;

  // `ledger` is the back end's.
  PrefixCache(Model& model, const Ledger& ledger, const PrefixCacheOptions& options = {});

  // Starts from the longest prefix of `prompt` that is held, short of its last token, which must
  // be read to give logits. If it is `cancelled`, it does without the lower tier.
  CacheHit begin_request(
      std::span<const Token> prompt, Priority priority,
      const Interruption& cancelled = [] { return false; });

  // Reads the rest of `prompt`, and returns the row of the model's latest pass that holds its last
  // token. If cancelled, returns nothing and keeps the passes that were finished. A pass that ends
  // in NaN or infinite logits throws Error, and nothing of it is kept.
  std::optional<uint32_t> read(std::span<const Token> prompt, std::span<const Checkpoint> marks,
                               const Interruption& cancelled);

  const ForwardResult& latest_pass() const { return pass_; }
  // Decodes one token, as row 0 of a pass.
  void append(Token token);
  // A verifying pass, Model::commit() and propose() for the sequence. As long as no more rows are
  // verified than rows_before_checkpoint(), the same states are saved as if each token were
  // appended.
  void verify(std::span<const Token> tokens);
  void commit(std::span<const Token> accepted);
  std::vector<Token> propose(Token next, uint32_t count);
  size_t rows_before_checkpoint() const;
  size_t length() const { return live_.length(); }
  // Saves the sequence where it stands, unless a state shortly before serves.
  void save(CheckpointKind place);
  void end_request();
  // Ends a turn that has failed, without keeping where it stands. What it saved before that gave
  // finite logits, and stays.
  void abandon_request();

  // Between turns: reads `tokens` for the main conversation, whose next prompt may start with
  // them. Returns false if it was interrupted, with its progress kept. It gives up for want of
  // memory.
  bool prefetch(std::span<const Token> tokens, std::span<const Checkpoint> marks,
                const Interruption& interrupted);
  // Between turns: hands new sequences to the lower tier, down to those of the `least` need.
  void write_back(const Interruption& interrupted, Need least = Need::earlier);

  // Calls `work` until the ledger lets it finish.
  void with_room(const std::function<void()>& work);
  // Drops sequences, the least valuable first, until `bytes` are freed or none is left. It may
  // be called from an Interruption.
  void evict(uint64_t bytes = UINT64_MAX);
  // Forgets everything, after a failure that may have damaged it.
  void clear();

  PrefixCacheUsage usage() const;

 private:
  using Pinned = PrefixTree::Pinned;

  CacheHit resume(std::span<const Token> tokens, size_t limit, const Interruption& cancelled);
  std::optional<uint32_t> prefill_chunks(std::span<const Token> tokens,
                                         std::span<const Checkpoint> marks, size_t pass_rows,
                                         Pinned pinned, const Interruption& cancelled);
  bool prefill_chunk(std::span<const Token> chunk, std::vector<Checkpoint> saves, Pinned pinned,
                     const Interruption& cancelled);
  void check_logits(uint32_t row, Pinned pinned);
  bool make_room(std::vector<Checkpoint>& saves, Pinned pinned);
  void keep(const Sequence& sequence, CheckpointKind place);
  void checkpoint_if_due();
  void trim();
  uint64_t used_bytes() const;

  Model& model_;
  const Ledger& ledger_;
  BackingStore* lower_;
  SequenceCosts costs_;
  uint64_t budget_;
  PrefixTree tree_;

  std::vector<Token> tokens_;  // that `live_` has read
  Sequence live_;
  ForwardResult pass_;
  size_t last_checkpoint_ = 0;  // among them
};

}  // namespace tokspur
