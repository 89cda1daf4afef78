// Follows the Markdown of a reply, to tell a call that the model makes from one that it quotes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tokspur {

// What the text round an opening tag says of it.
enum class TagContext : uint8_t {
  own_line,    // where templates write a call
  doubtful,    // after other words, or just after a fence that may have opened a nested block
  open_block,  // further down in a code block, which the model may have forgotten to close
  quoted,      // in inline code or a block quote, indented as code, or a code block's subject
};

class Quotations {
 public:
  // Takes each line of prose once it has ended.
  void add_line(std::string_view line);

  bool in_block() const { return !fences_.empty(); }
  // `before` is what precedes the tag on its line.
  TagContext meet_tag(std::string_view before);

 private:
  struct Fence {
    char mark = 0;  // a backtick, a tilde or a quotation mark; '<' for HTML's <pre> and <code>
    size_t length = 0;
    bool has_info = false;  // such as a language's name, which only an opening fence has
  };

  static Fence leading_fence(std::string_view line);
  static Fence opening_fence(std::string_view line);
  bool follow_block(std::string_view line);

  std::vector<Fence> fences_;  // those that are open, the outermost first
  bool after_fence_ = false;   // the last line opened or closed a block
  bool block_quotes_call_ = false;
};

}  // namespace tokspur
