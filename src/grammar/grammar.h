// Sets of byte strings, matched by derivatives: reading a byte turns a term into the term for what
// may still follow. Equal terms are stored once, so a term is also a matcher's whole state.
#pragma once

#include <bitset>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "grammar/multiples.h"
#include "grammar/time_limit.h"
#include "memory/admission.h"

namespace tokspur {

// Every term but `nothing` has a match, so a matcher that is still alive can always finish.
enum class Term : uint32_t { nothing, empty };

inline constexpr uint32_t kUnbounded = UINT32_MAX;

struct Member {
  Term term;  // does not match the empty string
  bool required = false;
};

// Matching adds terms too. Anything here throws RequestError once there are too many or its time
// has run out, and whatever its Admission throws.
class Grammar {
 public:
  static constexpr size_t kMostInAnyOrder = 64;

  explicit Grammar(Admission admit = nullptr, double seconds = TimeLimit::kUsualSeconds);

  // While some are held back, the grammar is full that many terms sooner.
  void hold_back(size_t terms) { held_back_ = terms; }
  TimeLimit& time_limit() { return time_limit_; }

  Term range(uint8_t first, uint8_t last);
  Term one_of(std::string_view bytes);
  Term text(std::string_view bytes);
  Term sequence(std::initializer_list<Term> parts);
  Term choice(const std::vector<Term>& options);
  Term repeat(Term term, uint32_t least = 0, uint32_t most = kUnbounded);
  Term optional(Term term) { return choice({term, Term::empty}); }
  // Each at most once.
  Term any_order(std::vector<Member> members);
  // In decimal digits, with no sign and no exponent.
  Term multiples(const Multiples& set);
  Term both(Term first, Term second) { return filter(Kind::both, first, second); }
  Term unless(Term term, Term excluded) { return filter(Kind::unless, term, excluded); }
  Term anything() const { return anything_; }
  Term containing(Term term) { return sequence({anything(), term, anything()}); }

  Term after(Term term, uint8_t byte) {
    if (!node(term).first[byte]) return Term::nothing;
    const Step& known = steps_[step_slot(term, byte)];
    return known.key == step_key(term, byte) ? known.next : derive(term, byte);
  }
  Term after(Term term, std::string_view bytes);

  // The length of completion(), which is the shortest match unless both() or unless() is involved.
  uint32_t distance(Term term) const { return node(term).distance; }
  bool may_end(Term term) const { return distance(term) == 0; }
  std::string completion(Term term);
  // Whether every term so far treats this byte as it does the one before.
  bool is_like_previous(int byte) const { return byte > 0 && !edges_[byte]; }

 private:
  using ByteSet = std::bitset<256>;
  enum class Kind : uint8_t {
    constant,
    range,
    pair,
    choice,
    repeat,
    any_order,
    number,
    both,
    unless
  };

  // range: bytes `low` to `high`. pair: `left`, then `right`. choice: `left` or `right`, in a chain
  // through `right` that is sorted. repeat: `left`, `low` to `high` times. any_order: `left` is an
  // index into lists_, and the bits of `low` and `high` are the members already used. number:
  // `left` is an index into multiples_, and the others hold a NumberPrefix.
  struct Shape {
    Kind kind = Kind::constant;
    Term left{};
    Term right{};
    uint32_t low = 0;
    uint32_t high = 0;

    bool operator==(const Shape&) const = default;
  };
  struct Node {
    Shape shape;
    uint32_t distance = 0;
    ByteSet first;  // no match starts with another byte
  };
  struct Step {
    uint32_t key = 0;
    Term next{};
  };
  struct ShapeHash {
    size_t operator()(const Shape& shape) const;
  };

  static constexpr int kStepBits = 16;
  static uint32_t step_key(Term term, uint8_t byte) {
    return static_cast<uint32_t>(term) << 8 | byte;
  }
  static uint32_t step_slot(Term term, uint8_t byte) {
    return ((static_cast<uint32_t>(term) * 0x9e3779b1U >> (32 - kStepBits)) ^ byte);
  }
  const Node& node(Term term) const { return nodes_[static_cast<uint32_t>(term)]; }

  void cover(size_t table_slots, size_t searched_states);
  Term& slot_of(const Shape& shape);
  Term add(const Shape& shape, uint64_t distance, const ByteSet& first);
  Term link(Term left, Term right);
  Term pair(Term left, Term right);
  Term unused_members(Term list, uint64_t used);
  Term rest_of_number(Term set, NumberPrefix prefix);
  Term derive(Term term, uint8_t byte);
  Term derivative(Shape shape, uint8_t byte);

  Term filter(Kind kind, Term left, Term right);
  bool is_settled(const Shape& shape, Term& term);
  bool offers_anything(Term term);
  Term add_filter(const Shape& shape, uint64_t distance);
  Term search(const Shape& start);

  TimeLimit time_limit_;
  GrowingGrant grant_;
  size_t held_back_ = 0;
  std::vector<Node> nodes_;
  std::vector<Term> table_;  // open addressing over nodes_; `nothing` marks a free slot
  std::vector<Step> steps_;  // recent derivatives
  std::vector<std::vector<Member>> lists_;
  std::vector<Multiples> multiples_;
  std::unordered_set<Shape, ShapeHash> matchless_;  // filters that were searched in vain
  ByteSet edges_;
  Term anything_;
};

}  // namespace tokspur
