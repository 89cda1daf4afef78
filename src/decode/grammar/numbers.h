// Terms for JSON numbers. None is longer than 32 bytes.
#pragma once

#include <optional>

#include "decode/grammar/grammar.h"

namespace tokspur {

struct NumberBound {
  double value = 0;
  std::optional<int64_t> whole;  // the exact value, if it was written as an integer
  bool exclusive = false;
};

struct NumberRange {
  std::optional<NumberBound> low;
  std::optional<NumberBound> high;

  void raise_low(const NumberBound& bound);
  void lower_high(const NumberBound& bound);
  bool contains(double value) const;
};

Term integer_term(Grammar& grammar, const NumberRange& range);
// Integers included.
Term number_term(Grammar& grammar, const NumberRange& range);

}  // namespace tokspur
