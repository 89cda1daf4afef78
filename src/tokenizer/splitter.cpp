#include "tokenizer/splitter.h"

#include <algorithm>

#include "tokenizer/utf8.h"

namespace tokspur {

std::optional<SplitRule> split_rule_of_pattern(std::string_view pattern) {
  constexpr std::string_view kHead = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?)";
  constexpr std::string_view kTail = R"([\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  if (!pattern.starts_with(kHead)) return std::nullopt;
  pattern.remove_prefix(kHead.size());
  if (!pattern.ends_with(kTail)) return std::nullopt;
  pattern.remove_suffix(kTail.size());
  if (pattern == R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+)") return SplitRule::qwen2;
  if (pattern == R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+)") return SplitRule::qwen35;
  if (pattern == R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+)") return SplitRule::llama3;
  return std::nullopt;
}

inline Splitter::Character Splitter::at(size_t offset) const {
  if (offset == text_.size()) return {Kind::edge, offset};
  const Utf8Character character = decode_utf8(text_, offset);
  const size_t end = offset + character.size;
  // SmolLM cuts the text at every number first, so to its pattern a number is the text's edge.
  const bool cuts = rule_ == SplitRule::smollm;
  switch (tables_.properties(character.code_point).character_class()) {
    case CharacterClass::letter:
      return {Kind::word, end};
    case CharacterClass::space:
      return {Kind::space, end};
    case CharacterClass::mark:
      return {rule_ == SplitRule::qwen35 ? Kind::word : Kind::symbol, end};
    case CharacterClass::number:
      return {cuts ? Kind::edge : Kind::number, end};
    case CharacterClass::new_number:
      return {cuts ? Kind::edge : Kind::symbol, end};
    default:
      return {Kind::symbol, end};
  }
}

size_t Splitter::run_end(size_t offset, Kind kind) const {
  for (Character next = at(offset); next.kind == kind; next = at(offset)) offset = next.end;
  return offset;
}

// 's|'t|'re|'ve|'m|'ll|'d, in any case for the later families. Zero if none is here.
size_t Splitter::contraction_end() const {
  if (text_[start_] != '\'') return 0;
  const bool any_case = rule_ != SplitRule::gpt2 && rule_ != SplitRule::smollm;
  const std::string_view rest = text_.substr(start_ + 1, 2);
  if (any_case && rest == "\xc5\xbf") return start_ + 3;  // the long s folds to s
  const auto same = [&](char lower, char seen) {
    return seen == lower || (any_case && seen == lower - 'a' + 'A');
  };
  for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
    if (ending.size() <= rest.size() &&
        std::equal(ending.begin(), ending.end(), rest.begin(), same)) {
      return start_ + 1 + ending.size();
    }
  }
  return 0;
}

// \s+(?!\S)|\s+ : a run of spaces leaves its last one to what follows, unless that is all it has.
size_t Splitter::spaces_end(size_t run_end) const {
  if (at(run_end).kind == Kind::edge) return run_end;
  size_t last = run_end - 1;
  while ((text_[last] & 0xc0) == 0x80) --last;
  return last == start_ ? run_end : last;
}

// ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+, then spaces.
size_t Splitter::gpt2_piece_end() const {
  const Character first = at(start_);
  if (first.kind == Kind::edge) return first.end;
  const Character head = text_[start_] == ' ' ? at(first.end) : first;
  if (head.kind != Kind::space && head.kind != Kind::edge) return run_end(head.end, head.kind);
  return spaces_end(run_end(first.end, Kind::space));
}

// The patterns in split_rule_of_pattern(), one alternative after another.
size_t Splitter::qwen_piece_end() const {
  const Character first = at(start_);
  if (first.kind == Kind::word) return run_end(first.end, Kind::word);
  if (first.kind == Kind::number) {
    size_t end = first.end;
    for (int more = rule_ == SplitRule::llama3 ? 2 : 0; more > 0; --more) {
      if (const Character next = at(end); next.kind == Kind::number) end = next.end;
    }
    return end;
  }
  const char lead = text_[start_];
  const Character second = at(first.end);
  if (second.kind == Kind::word && lead != '\r' && lead != '\n') {
    return run_end(second.end, Kind::word);
  }
  if (first.kind == Kind::symbol || (lead == ' ' && second.kind == Kind::symbol)) {
    const size_t end = text_.find_first_not_of("\r\n", run_end(first.end, Kind::symbol));
    return std::min(end, text_.size());
  }
  const size_t end = run_end(first.end, Kind::space);
  for (size_t cut = end; cut > start_; --cut) {
    if (text_[cut - 1] == '\n' || text_[cut - 1] == '\r') return cut;
  }
  return spaces_end(end);
}

std::string_view Splitter::next() {
  if (start_ == text_.size()) return {};
  size_t end = contraction_end();
  if (end == 0) {
    const bool gpt2 = rule_ == SplitRule::gpt2 || rule_ == SplitRule::smollm;
    end = gpt2 ? gpt2_piece_end() : qwen_piece_end();
  }
  const std::string_view piece = text_.substr(start_, end - start_);
  start_ = end;
  return piece;
}

}  // namespace tokspur
