// The pre-tokenizers: each family's regular expression, written out as code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tokenizer/unicode.h"

namespace tokspur {

enum class SplitRule : uint8_t { gpt2, smollm, qwen2, qwen35, llama3 };

// The rule that does what a tokenizer.json's Split pattern says.
std::optional<SplitRule> split_rule_of_pattern(std::string_view pattern);

// Cuts a text into the pieces within which tokens merge, in linear time.
class Splitter {
 public:
  Splitter(SplitRule rule, std::string_view text) : rule_(rule), text_(text) {}

  // Empty at the end of the text.
  std::string_view next();

 private:
  enum class Kind : uint8_t { word, number, space, symbol, edge };
  struct Character {
    Kind kind;
    size_t end;
  };

  Character at(size_t offset) const;
  size_t run_end(size_t offset, Kind kind) const;
  size_t contraction_end() const;
  size_t spaces_end(size_t run_end) const;
  size_t gpt2_piece_end() const;
  size_t qwen_piece_end() const;

  const UnicodeTables& tables_ = UnicodeTables::instance();
  SplitRule rule_;
  std::string_view text_;
  size_t start_ = 0;  // of the next piece
};

}  // namespace tokspur
