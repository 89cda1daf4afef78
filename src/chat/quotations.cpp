#include "chat/quotations.h"

#include <algorithm>

namespace tokspur {
namespace {

constexpr size_t kShortestFence = 3;
constexpr size_t kCodeIndent = 4;

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

bool is_blank(std::string_view text) { return without_leading(text, " \t\r").empty(); }

bool closes_html_block(std::string_view line) {
  return line.find("</pre>") != line.npos || line.find("</code>") != line.npos;
}

// Inline code ends at a run of as many backticks as began it.
bool ends_in_inline_code(std::string_view line) {
  size_t open = 0;
  for (size_t at = line.find('`'); at != line.npos; at = line.find('`', at)) {
    const size_t run = std::min(line.find_first_not_of('`', at), line.size()) - at;
    if (open == 0 || open == run) open = run - open;
    at += run;
  }
  return open > 0;
}

}  // namespace

// A fence may be indented, or stand in a list's item or a block quote.
Quotations::Fence Quotations::leading_fence(std::string_view line) {
  line = without_leading(line, " \t>-*.0123456789");
  if (line.empty() || std::string_view("`~\"'").find(line[0]) == line.npos) return {};
  const std::string_view info = without_leading(line, line.substr(0, 1));
  const size_t length = line.size() - info.size();
  if (length < kShortestFence || info.find(line[0]) != info.npos) return {};
  return {line[0], length, !is_blank(info)};
}

// Models also open a block at the end of a sentence, and in HTML.
Quotations::Fence Quotations::opening_fence(std::string_view line) {
  if (const Fence fence = leading_fence(line); fence.mark != 0) return fence;
  if (const size_t at = line.find("```"); at != line.npos && line.find(' ', at) == line.npos) {
    return leading_fence(line.substr(at));
  }
  line = without_leading(line, " \t");
  const bool is_html = line.starts_with("<pre") || line.starts_with("<code");
  return is_html && !closes_html_block(line) ? Fence{.mark = '<'} : Fence{};
}

// Returns whether the line opens or closes a block. Unlike in CommonMark, a fence that names a
// language nests in one of its own length, since that is what models mean by it.
bool Quotations::follow_block(std::string_view line) {
  if (fences_.empty()) {
    const Fence fence = opening_fence(line);
    if (fence.mark != 0) fences_.push_back(fence);
    return in_block();
  }
  const Fence open = fences_.back();
  const Fence fence = leading_fence(line);
  if (open.mark == '<' ? !closes_html_block(line)
                       : fence.mark != open.mark || fence.length < open.length) {
    return false;
  }
  if (fence.has_info && open.mark != '<') {
    fences_.push_back(fence);
  } else {
    fences_.pop_back();
  }
  return true;
}

void Quotations::add_line(std::string_view line) {
  if (in_block() && is_blank(line)) return;
  after_fence_ = follow_block(line);
  block_quotes_call_ &= in_block();
}

TagContext Quotations::meet_tag(std::string_view before) {
  const std::string_view words = without_leading(before, " \t");
  const std::string_view indent = before.substr(0, before.size() - words.size());
  if (in_block()) {
    block_quotes_call_ |= after_fence_;
    return block_quotes_call_ || !before.empty() ? TagContext::quoted : TagContext::open_block;
  }
  if (words.starts_with('>') || ends_in_inline_code(words)) return TagContext::quoted;
  if (!words.empty()) return TagContext::doubtful;
  if (indent.size() >= kCodeIndent || indent.find('\t') != indent.npos) return TagContext::quoted;
  return after_fence_ ? TagContext::doubtful : TagContext::own_line;
}

}  // namespace tokspur
