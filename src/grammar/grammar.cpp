#include "grammar/grammar.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "base/error.h"

namespace tokspur {
namespace {

constexpr size_t kMostTerms = size_t{1} << 21;  // 128 MiB with their table
constexpr size_t kLongestSearch = 50'000;       // states; a filter that needs more has no match
constexpr uint64_t kFarthest = UINT32_MAX - 1;

}  // namespace

size_t Grammar::ShapeHash::operator()(const Shape& shape) const {
  auto hash = static_cast<uint64_t>(shape.kind);
  for (const uint32_t part : {static_cast<uint32_t>(shape.left), static_cast<uint32_t>(shape.right),
                              shape.low, shape.high}) {
    hash = (hash ^ part ^ hash >> 29) * 0x9e3779b97f4a7c15;
  }
  return hash >> 32;
}

Grammar::Grammar(Admission admit, double seconds)
    : time_limit_(seconds),
      grant_(std::move(admit)),
      nodes_{{.distance = UINT32_MAX}, {.distance = 0}},
      table_(1024),
      steps_(size_t{1} << kStepBits),
      anything_(repeat(range(0, 255))) {
  cover(table_.size(), 0);
}

// There is room for a node for every two slots, and what doubles is held one and a half times.
void Grammar::cover(size_t table_slots, size_t searched_states) {
  constexpr size_t kSlotBytes = (sizeof(Node) / 2 + sizeof(Term)) * 3 / 2;
  constexpr size_t kMatchlessBytes = 80;
  constexpr size_t kSearchedBytes = 256;
  grant_.cover(steps_.size() * sizeof(Step) + table_slots * kSlotBytes +
               matchless_.size() * kMatchlessBytes + searched_states * kSearchedBytes);
}

Term& Grammar::slot_of(const Shape& shape) {
  for (size_t at = ShapeHash()(shape);; ++at) {
    Term& slot = table_[at & (table_.size() - 1)];
    if (slot == Term::nothing || node(slot).shape == shape) return slot;
  }
}

Term Grammar::add(const Shape& shape, uint64_t distance, const ByteSet& first) {
  time_limit_.tick();
  Term& slot = slot_of(shape);
  if (slot != Term::nothing) return slot;
  if (nodes_.size() + held_back_ >= kMostTerms) {
    throw RequestError("", "the schema is too intricate to enforce: simplify it");
  }
  const bool grows = 2 * nodes_.size() == table_.size();
  if (grows) cover(2 * table_.size(), 0);
  const Term term = slot = static_cast<Term>(nodes_.size());
  nodes_.push_back({shape, static_cast<uint32_t>(std::min(distance, kFarthest)), first});
  if (grows) {
    table_.assign(2 * table_.size(), Term::nothing);
    for (size_t i = 2; i < nodes_.size(); ++i) slot_of(nodes_[i].shape) = static_cast<Term>(i);
  }
  return term;
}

Term Grammar::range(uint8_t first, uint8_t last) {
  if (first > last) return Term::nothing;
  edges_.set(first).set((last + 1) % 256);
  return add({.kind = Kind::range, .low = first, .high = last}, 1,
             ~ByteSet() >> (255 - (last - first)) << first);
}

Term Grammar::one_of(std::string_view bytes) {
  std::vector<Term> options;
  for (const char byte : bytes) options.push_back(range(byte, byte));
  return choice(options);
}

Term Grammar::text(std::string_view bytes) {
  Term term = Term::empty;
  for (size_t i = bytes.size(); i-- > 0;) term = link(range(bytes[i], bytes[i]), term);
  return term;
}

Term Grammar::link(Term left, Term right) {
  if (left == Term::nothing || right == Term::nothing) return Term::nothing;
  if (left == Term::empty) return right;
  if (right == Term::empty) return left;
  return add({Kind::pair, left, right}, uint64_t{distance(left)} + distance(right),
             may_end(left) ? node(left).first | node(right).first : node(left).first);
}

// One rotation keeps the part that is being read at the top, however deep it is nested.
Term Grammar::pair(Term left, Term right) {
  const Shape shape = node(left).shape;
  return shape.kind == Kind::pair ? link(shape.left, link(shape.right, right)) : link(left, right);
}

Term Grammar::sequence(std::initializer_list<Term> parts) {
  Term term = Term::empty;
  for (size_t i = parts.size(); i-- > 0;) term = link(parts.begin()[i], term);
  return term;
}

Term Grammar::choice(const std::vector<Term>& options) {
  std::vector<Term> flat;
  for (Term option : options) {
    for (; node(option).shape.kind == Kind::choice; option = node(option).shape.right) {
      flat.push_back(node(option).shape.left);
    }
    if (option != Term::nothing) flat.push_back(option);
  }
  time_limit_.tick(flat.size());
  std::sort(flat.begin(), flat.end());
  flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
  Term term = Term::nothing;
  for (const Term option : flat) {
    term = term == Term::nothing
               ? option
               : add({Kind::choice, option, term}, std::min(distance(option), distance(term)),
                     node(option).first | node(term).first);
  }
  return term;
}

Term Grammar::repeat(Term term, uint32_t least, uint32_t most) {
  if (least > most) return Term::nothing;
  if (may_end(term)) least = 0;
  if (term == Term::nothing && least > 0) return Term::nothing;
  if (most == 0 || term == Term::nothing || term == Term::empty) return Term::empty;
  return add({.kind = Kind::repeat, .left = term, .low = least, .high = most},
             uint64_t{least} * distance(term), node(term).first);
}

Term Grammar::any_order(std::vector<Member> members) {
  TOKSPUR_ASSERT(members.size() <= kMostInAnyOrder);
  for (const Member& member : members) {
    if (member.required && member.term == Term::nothing) return Term::nothing;
  }
  lists_.push_back(std::move(members));
  return unused_members(static_cast<Term>(lists_.size() - 1), 0);
}

Term Grammar::unused_members(Term list, uint64_t used) {
  const std::vector<Member>& members = lists_[static_cast<size_t>(list)];
  uint64_t length = 0;
  ByteSet first;
  for (size_t i = 0; i < members.size(); ++i) {
    if ((used >> i & 1) != 0) continue;
    if (members[i].required) length += distance(members[i].term);
    first |= node(members[i].term).first;
  }
  return add(
      {Kind::any_order, list, {}, static_cast<uint32_t>(used), static_cast<uint32_t>(used >> 32)},
      length, first);
}

Term Grammar::multiples(const Multiples& set) {
  multiples_.push_back(set);
  std::vector<Term> options;
  for (uint8_t digit = 0; digit <= 9; ++digit) {
    const Term rest = rest_of_number(static_cast<Term>(multiples_.size() - 1), {digit});
    options.push_back(link(range('0' + digit, '0' + digit), rest));
  }
  edges_.set('.').set('.' + 1);
  return choice(options);
}

Term Grammar::rest_of_number(Term set, NumberPrefix prefix) {
  const std::optional<uint32_t> length = multiples_[static_cast<size_t>(set)].distance(prefix);
  if (!length) return Term::nothing;
  return add({Kind::number, set, static_cast<Term>(prefix.tail),
              static_cast<uint32_t>(prefix.digits), static_cast<uint32_t>(prefix.digits >> 32)},
             *length, (ByteSet(0x3ff) << '0').set('.'));
}

Term Grammar::after(Term term, std::string_view bytes) {
  for (size_t i = 0; i < bytes.size() && term != Term::nothing; ++i) {
    term = after(term, static_cast<uint8_t>(bytes[i]));
  }
  return term;
}

Term Grammar::derive(Term term, uint8_t byte) {
  const Term next = derivative(node(term).shape, byte);
  steps_[step_slot(term, byte)] = {step_key(term, byte), next};
  return next;
}

// Chains are followed in loops, so the recursion is only as deep as the terms are nested.
Term Grammar::derivative(Shape shape, uint8_t byte) {
  std::vector<Term> options;
  switch (shape.kind) {
    case Kind::constant:
    case Kind::range:
      return Term::empty;
    case Kind::pair:
    case Kind::choice:
      for (const Kind kind = shape.kind;; shape = node(shape.right).shape) {
        time_limit_.tick();
        const Term head = after(shape.left, byte);
        const Term option = kind == Kind::pair ? pair(head, shape.right) : head;
        const bool last =
            (kind == Kind::pair && !may_end(shape.left)) || !node(shape.right).first[byte];
        if (last && options.empty()) return option;
        if (option != Term::nothing) options.push_back(option);
        if (last) break;
        if (node(shape.right).shape.kind == kind) continue;
        if (options.empty()) return after(shape.right, byte);
        options.push_back(after(shape.right, byte));
        break;
      }
      return choice(options);
    case Kind::repeat: {
      const Term head = after(shape.left, byte);
      return pair(head, repeat(shape.left, shape.low - uint32_t{shape.low > 0},
                               shape.high - uint32_t{shape.high != kUnbounded}));
    }
    case Kind::any_order: {
      const uint64_t used = uint64_t{shape.high} << 32 | shape.low;
      const std::vector<Member>& members = lists_[static_cast<size_t>(shape.left)];
      for (size_t i = 0; i < members.size(); ++i) {
        const Term head = (used >> i & 1) != 0 ? Term::nothing : after(members[i].term, byte);
        if (head == Term::nothing) continue;
        options.push_back(pair(head, unused_members(shape.left, used | uint64_t{1} << i)));
      }
      return choice(options);
    }
    case Kind::number: {
      const std::optional<NumberPrefix> next = multiples_[static_cast<size_t>(shape.left)].after(
          {uint64_t{shape.high} << 32 | shape.low, static_cast<uint32_t>(shape.right)}, byte);
      return next ? rest_of_number(shape.left, *next) : Term::nothing;
    }
    case Kind::both:
    case Kind::unless: {
      const Term left = after(shape.left, byte);
      return filter(shape.kind, left, after(shape.right, byte));
    }
  }
  return Term::nothing;
}

std::string Grammar::completion(Term term) {
  std::string bytes;
  while (!may_end(term)) {
    int byte = ' ';  // printable bytes are tried first
    while (distance(after(term, static_cast<uint8_t>(byte))) >= distance(term)) {
      ++byte;
      TOKSPUR_ASSERT(byte < ' ' + 256);
    }
    bytes += static_cast<char>(byte);
    term = after(term, static_cast<uint8_t>(byte));
  }
  return bytes;
}

Term Grammar::filter(Kind kind, Term left, Term right) {
  const Shape shape = {kind, left, right};
  Term term{};
  return is_settled(shape, term) ? term : search(shape);
}

// Sets `term` if the filter needs no search.
bool Grammar::is_settled(const Shape& shape, Term& term) {
  const bool wanted = shape.kind == Kind::both;
  if (shape.left == Term::nothing || shape.right == Term::nothing) {
    term = wanted ? Term::nothing : shape.left;
    return true;
  }
  if (may_end(shape.left) && may_end(shape.right) == wanted) {
    term = add_filter(shape, 0);
    return true;
  }
  term = Term::nothing;
  if (!wanted && offers_anything(shape.right)) return true;
  term = slot_of(shape);
  return term != Term::nothing || matchless_.contains(shape);
}

// As containing() does once it has matched. The oldest option ends a choice's chain.
bool Grammar::offers_anything(Term term) {
  for (; node(term).shape.kind == Kind::choice; term = node(term).shape.right) time_limit_.tick();
  return term == anything_;
}

Term Grammar::add_filter(const Shape& shape, uint64_t distance) {
  ByteSet first = node(shape.left).first;
  if (shape.kind == Kind::both) first &= node(shape.right).first;
  return add(shape, distance, first);
}

// Looks for a match, always going on from the state that seems nearest to one. The states on the
// way to it become terms, where later searches end.
Term Grammar::search(const Shape& start) {
  struct Visit {
    Shape shape;
    size_t parent;
    int next_byte = 0;
  };
  const auto estimate = [&](const Shape& shape) {
    return int64_t{distance(shape.left)} + (shape.kind == Kind::both ? distance(shape.right) : 0);
  };
  std::vector<Visit> visits = {{start, 0}};
  std::unordered_set<Shape, ShapeHash> seen = {start};
  std::priority_queue<std::pair<int64_t, size_t>> open;  // minus the estimate, and the visit
  open.emplace(-estimate(start), 0);
  while (!open.empty() && visits.size() < kLongestSearch) {
    time_limit_.tick();
    size_t at = open.top().second;
    const int byte = visits[at].next_byte++;
    if (byte == 255) open.pop();
    const Shape from = visits[at].shape;
    if (is_like_previous(byte) || !node(from.left).first[byte]) continue;
    const Term left = after(from.left, static_cast<uint8_t>(byte));
    const Shape next = {from.kind, left, after(from.right, static_cast<uint8_t>(byte))};
    if (Term term{}; !is_settled(next, term)) {
      if (!seen.insert(next).second) continue;
      cover(table_.size(), seen.size());
      open.emplace(-estimate(next), visits.size());
      visits.push_back({next, at});
    } else if (term != Term::nothing) {
      for (;; at = visits[at].parent) {
        term = add_filter(visits[at].shape, uint64_t{distance(term)} + 1);
        if (at == 0) return term;
      }
    }
  }
  if (!open.empty()) seen = {start};
  matchless_.merge(seen);
  return Term::nothing;
}

}  // namespace tokspur
