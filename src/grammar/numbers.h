// Terms for JSON numbers. None is longer than 32 bytes.
#pragma once

#include <optional>
#include <vector>

#include "grammar/grammar.h"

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

// The common multiples of the divisors, which are exact as they are written in decimals: 0.3 is a
// multiple of 0.1. Nothing if one is not above zero, or has more than 9 decimals or 15 digits.
std::optional<Term> multiples_term(Grammar& grammar, const NumberRange& range,
                                   const std::vector<double>& divisors);

}  // namespace tokspur
