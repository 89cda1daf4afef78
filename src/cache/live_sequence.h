// The sequence of a running request, which holds it. The prefix cache keeps only copies.
#pragma once

#include <span>
#include <vector>

#include "cache/checkpoint_plan.h"
#include "cache/prefix_tree.h"

namespace tokspur {

struct CacheHit {
  size_t reused = 0;
  size_t seen = 0;       // the prefix that an earlier request had too
  bool differs = false;  // that request went on with other tokens
};

struct LiveSequence {
  Sequence sequence;
  std::vector<Token> tokens;  // that it holds
  PrefixTree::User user;
  CacheHit hit;
  std::vector<Checkpoint> planned;  // for its prompt
  size_t last_checkpoint = 0;

  // After a pass has appended them to the sequence.
  void add(std::span<const Token> more) { tokens.insert(tokens.end(), more.begin(), more.end()); }
  // A pass that fails half way empties a recurrent model's sequence.
  bool is_whole() const { return sequence.length() == tokens.size(); }
  // A pass of no more rows than this leaves the checkpoints that plain decoding would.
  size_t rows_before_checkpoint() const {
    return kReplyInterval - (tokens.size() - last_checkpoint) % kReplyInterval;
  }
};

}  // namespace tokspur
