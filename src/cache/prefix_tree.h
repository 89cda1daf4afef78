// The tokens that have been seen, the sequences that are saved among them, and which of those to
// give up first. It never looks inside a sequence, so it needs no model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "cache/checkpoint.h"
#include "model/sequence.h"

namespace tokspur {

// How much a turn's sequences matter to the user, ascending.
enum class Priority : uint8_t { side, sub_agent, main };

struct SequenceCosts {
  uint64_t state_bytes = 0;  // 0 if a sequence can be cut at any token
  uint64_t token_bytes = 0;
};

class PrefixTree {
 public:
  // Limits on the bookkeeping, which the ledger does not count.
  static constexpr size_t kMaxCheckpoints = 1024;
  static constexpr size_t kMaxNodes = 3 * kMaxCheckpoints;
  static constexpr size_t kMaxTokens = size_t{1} << 21;  // beyond it, evicted ones are forgotten

  struct Match {
    size_t seen = 0;       // the longest prefix that was ever saved, even if it is now evicted
    bool differs = false;  // what was seen goes on from there with another token
    size_t held = 0;
    // Has read the `held` tokens and, if it can be cut, perhaps more. Null if they are none.
    const Sequence* sequence = nullptr;
  };

  // The ends of the latest main turn are pinned: they go only when nothing else is left.
  enum class Pinned : uint8_t { stay, may_go };

  struct Offer {
    std::vector<Token> tokens;
    Sequence sequence;
    Need need = Need::earlier;
  };

  explicit PrefixTree(SequenceCosts costs);
  ~PrefixTree();
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;

  // What follows is done for this turn, until the next. Turns are the tree's only clock.
  void begin_request(Priority priority);
  // What follows is done for the latest main turn, although others may have come since.
  void return_to_main() { priority_ = Priority::main; }

  // Finds at most `limit` held tokens, and counts each sequence along `tokens` as used.
  Match visit(std::span<const Token> tokens, size_t limit);
  // `sequence` has read `tokens`. One that is already there stays.
  void keep(std::span<const Token> tokens, Sequence sequence, CheckpointKind place);

  // Drops the sequence that is worth least. Returns false if there was none to drop.
  bool evict(Pinned pinned);
  void clear();

  // Of the sequences that a later process could use and that are not yet taken, the most needed;
  // of those the most recently used, and then the longest.
  std::optional<Offer> next_offer() const;
  void mark_taken(std::span<const Token> tokens);

  size_t checkpoint_count() const;
  size_t held_tokens() const;  // those that branches share are counted once
  uint64_t evictions() const { return evictions_; }

 private:
  struct Node;

  Node* saved_at(std::span<const Token> tokens) const;
  Node& insert(std::span<const Token> tokens);
  bool is_pinned(const Node& node) const;
  std::optional<Need> need_of(const Node& node) const;
  double worth(const Node& node) const;
  void drop(Node& node);
  void tidy(Node& node);
  void forget_excess();

  SequenceCosts costs_;
  std::unique_ptr<Node> root_;
  uint64_t turn_ = 0;
  uint64_t main_request_ = 0;
  Priority priority_ = Priority::main;
  uint64_t evictions_ = 0;
};

}  // namespace tokspur
