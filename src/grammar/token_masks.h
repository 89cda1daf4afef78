// Which tokens of a vocabulary a term can go on with, without trying each of them.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "grammar/grammar.h"
#include "tokenizer/tokenizer.h"

namespace tokspur {

// Token t is bit t % 64 of word t / 64.
using TokenMask = std::vector<uint64_t>;

inline void add_token(TokenMask& mask, Token token) {
  mask[token / 64] |= uint64_t{1} << token % 64;
}

// Nearly all tokens are plain: a few whole characters, none of which ends or escapes a string.
// Inside a string these are allowed by their length alone. Immutable, so safe on any thread.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer);

  // Left out of masks, for the caller to judge: added tokens, and those that the tries cannot hold.
  std::span<const Token> irregular() const { return irregular_; }

 private:
  friend class TokenMasks;
  static constexpr size_t kLongestPlain = 24;  // characters

  // In depth-first order.
  struct TrieNode {
    uint32_t end;  // of its subtree
    Token token;   // or -1
    uint8_t byte;
    uint8_t depth;  // bytes before this one
  };
  using Trie = std::vector<TrieNode>;
  Trie build_trie(std::vector<std::pair<std::string_view, Token>> tokens);

  std::vector<TokenMask> plain_up_to_;  // by the number of characters
  std::vector<Token> irregular_;
  Trie plain_;
  Trie others_;
};

class TokenMasks {
 public:
  // Both must outlive it. The grammar gets no new terms afterwards, other than by matching.
  TokenMasks(const TokenIndex& index, Grammar& grammar);

  TokenMask allowed_after(Term state);

 private:
  void walk(const TokenIndex::Trie& trie, Term state, TokenMask& mask);
  std::optional<size_t> plain_run(Term state);
  void read_character(Term character, Term state, std::vector<Term>& reached);

  const TokenIndex& index_;
  Grammar& grammar_;
  Term plain_character_;
  std::unordered_map<Term, std::vector<Term>> after_plain_;  // where plain characters lead
};

}  // namespace tokspur
