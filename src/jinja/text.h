// A UTF-8 string that remembers which of its bytes came from the request.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tokspur::jinja {

// Names a part of the request, such as a message. The caller chooses the numbers.
using Label = uint32_t;

struct Span {
  enum class Kind : uint8_t {
    quoted,   // the request's own bytes
    sealed,   // the same, where the template's searches for markup find nothing
    opening,  // the first character that the template wrote for this part
  };
  uint32_t begin = 0;
  uint32_t end = 0;
  Label label = 0;
  Kind kind = Kind::quoted;

  bool is_from_request() const { return kind != Kind::opening; }
};

class Text {
 public:
  Text() = default;
  explicit Text(std::string bytes);                                            // the template's
  Text(std::string bytes, Label label, Span::Kind kind = Span::Kind::quoted);  // the request's

  std::string_view view() const { return bytes_; }
  std::string take_bytes() && { return std::move(bytes_); }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  // Ascending, and never overlapping. Bytes in no span are the template's.
  const std::vector<Span>& spans() const { return spans_; }
  // Whether any of these bytes is sealed.
  bool is_sealed(size_t begin, size_t end) const;

  void append(std::string_view bytes);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);
  Text slice(size_t begin, size_t end) const;

  // Appends what `rewrite` makes of each run of one origin in `other`, and gives it that origin.
  using Rewrite = std::function<void(std::string_view run, std::string& out)>;
  void append_rewritten(const Text& other, const Rewrite& rewrite);

  // Seals all that came from the request.
  void seal();

  // Marks the character at `offset`, if there is one and it is in no span.
  void mark_opening(size_t offset, Label label);

 private:
  void add_span(size_t begin, size_t end, const Span& like);

  std::string bytes_;
  std::vector<Span> spans_;
};

}  // namespace tokspur::jinja
