#include "grammar/numbers.h"

#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "base/format.h"

namespace tokspur {
namespace {

constexpr size_t kWholeDigits = 19;
constexpr size_t kBoundedDecimals = 9;

// A bound on a number's magnitude: kWholeDigits digits, then the decimals, without the point.
struct DigitBound {
  std::string digits;
  bool exclusive = false;

  bool is_zero_from(size_t at) const { return digits.find_first_not_of('0', at) == digits.npos; }
};

enum class BoundSide : uint8_t { low, high };

// The fewest decimals that read back as `magnitude`: 0.1 means what its author wrote.
std::string plain_decimal(double magnitude) {
  for (int decimals = 1;; ++decimals) {
    std::string text = formatted("{:.{}f}", magnitude, decimals);
    if (std::strtod(text.c_str(), nullptr) == magnitude) return text;
  }
}

DigitBound digits_of(const NumberBound& bound, size_t decimals, BoundSide side) {
  std::string text = bound.whole ? formatted("{}.0", *bound.whole)
                                 : plain_decimal(std::min(std::abs(bound.value), 1e20));
  std::erase(text, '-');
  const size_t point = text.find('.');
  const size_t size = kWholeDigits + decimals;
  DigitBound result = {std::string(size, '9'), side == BoundSide::low};
  if (point > kWholeDigits) return result;
  result.digits = std::string(kWholeDigits - point, '0') + text.erase(point, 1);
  // A bound that loses digits lies just above what is left of it.
  if (result.is_zero_from(size)) result.exclusive = bound.exclusive;
  result.digits.resize(size, '0');
  return result;
}

// Built from the last digit back. A state's bits say whether the digits before it are those of the
// low bound, are those of the high bound, and are all zero (and so not written).
Term magnitude_term(Grammar& grammar, const DigitBound& low, const DigitBound& high) {
  constexpr unsigned kAtLow = 1;
  constexpr unsigned kAtHigh = 2;
  constexpr unsigned kLeading = 4;
  std::array<Term, 8> rest{};
  for (size_t at = low.digits.size() + 1; at-- > 0;) {
    std::array<Term, 8> here{};
    for (unsigned state = 0; state < (at < kWholeDigits ? 8 : 4); ++state) {
      const bool at_low = (state & kAtLow) != 0;
      const bool at_high = (state & kAtHigh) != 0;
      std::vector<Term> options;
      for (char digit = '0'; digit <= '9' && at < low.digits.size(); ++digit) {
        if ((at_low && digit < low.digits[at]) || (at_high && digit > high.digits[at])) continue;
        const unsigned next = (at_low && digit == low.digits[at] ? kAtLow : 0) |
                              (at_high && digit == high.digits[at] ? kAtHigh : 0);
        const bool unwritten = (state & kLeading) != 0 && digit == '0' && at + 1 < kWholeDigits;
        options.push_back(unwritten ? rest[next | kLeading]
                                    : grammar.sequence({grammar.range(digit, digit), rest[next]}));
      }
      here[state] = grammar.choice(options);
      if (at == kWholeDigits) here[state] = grammar.sequence({grammar.text("."), here[state]});
      const bool too_low = at_low && (low.exclusive || !low.is_zero_from(at));
      const bool too_high = at_high && high.exclusive && high.is_zero_from(at);
      if (at >= kWholeDigits && !too_low && !too_high) here[state] = grammar.optional(here[state]);
    }
    rest = here;
  }
  return rest[kAtLow | kAtHigh | kLeading];
}

// `between` gives the term for the magnitudes from one DigitBound to another.
template <class Between>
Term signed_term(Grammar& grammar, const NumberRange& range, size_t decimals, Between between) {
  const NumberBound low = range.low.value_or(NumberBound{.value = -HUGE_VAL});
  const NumberBound high = range.high.value_or(NumberBound{.value = HUGE_VAL});
  const auto magnitudes = [&](const NumberBound& near, const NumberBound& far) {
    return between(digits_of(near, decimals, BoundSide::low),
                   digits_of(far, decimals, BoundSide::high));
  };
  std::vector<Term> options;
  if (high.value >= 0) options.push_back(magnitudes(low.value >= 0 ? low : NumberBound{}, high));
  if (low.value < 0) {
    const NumberBound near = high.value < 0 ? high : NumberBound{.exclusive = true};
    options.push_back(grammar.sequence({grammar.text("-"), magnitudes(near, low)}));
  }
  return grammar.choice(options);
}

Term bounded_term(Grammar& grammar, const NumberRange& range, size_t decimals) {
  return signed_term(grammar, range, decimals, [&](const DigitBound& low, const DigitBound& high) {
    return magnitude_term(grammar, low, high);
  });
}

// Any that is larger than Multiples can count gives Multiples::kLargest + 1.
uint64_t units_of(const DigitBound& bound) {
  return std::min<uint64_t>(std::strtoull(bound.digits.c_str(), nullptr, 10),
                            Multiples::kLargest + 1);
}

Term natural_term(Grammar& grammar, uint32_t digits) {
  const Term more = grammar.repeat(grammar.range('0', '9'), 0, digits - 1);
  return grammar.choice({grammar.text("0"), grammar.sequence({grammar.range('1', '9'), more})});
}

}  // namespace

void NumberRange::raise_low(const NumberBound& bound) {
  if (!low || bound.value > low->value || (bound.value == low->value && bound.exclusive)) {
    low = bound;
  }
}

void NumberRange::lower_high(const NumberBound& bound) {
  if (!high || bound.value < high->value || (bound.value == high->value && bound.exclusive)) {
    high = bound;
  }
}

bool NumberRange::contains(double value) const {
  return (!low || value > low->value || (value == low->value && !low->exclusive)) &&
         (!high || value < high->value || (value == high->value && !high->exclusive));
}

Term integer_term(Grammar& grammar, const NumberRange& range) {
  if (range.low || range.high) return bounded_term(grammar, range, 0);
  return grammar.sequence(
      {grammar.optional(grammar.text("-")), natural_term(grammar, kWholeDigits)});
}

Term number_term(Grammar& grammar, const NumberRange& range) {
  if (range.low || range.high) return bounded_term(grammar, range, kBoundedDecimals);
  const Term digit = grammar.range('0', '9');
  const Term fraction = grammar.sequence({grammar.text("."), grammar.repeat(digit, 1, 18)});
  const Term exponent = grammar.sequence(
      {grammar.one_of("eE"), grammar.optional(grammar.one_of("+-")), grammar.repeat(digit, 1, 2)});
  const Term magnitude = grammar.choice(
      {natural_term(grammar, kWholeDigits), grammar.sequence({natural_term(grammar, 12), fraction}),
       grammar.sequence({digit, grammar.optional(fraction), exponent})});
  return grammar.sequence({grammar.optional(grammar.text("-")), magnitude});
}

std::optional<Term> multiples_term(Grammar& grammar, const NumberRange& range,
                                   const std::vector<double>& divisors) {
  Multiples set;
  for (const double divisor : divisors) {
    if (divisor < 1e-9 || divisor >= 1e15) return std::nullopt;
    const std::string text = plain_decimal(divisor);
    set.decimals = std::max<uint32_t>(set.decimals, text.find_last_not_of('0') - text.find('.'));
  }
  if (set.decimals > kBoundedDecimals) return std::nullopt;
  for (const double divisor : divisors) {
    const uint64_t units = units_of(digits_of({divisor}, set.decimals, BoundSide::low));
    if (units / std::gcd(units, set.step) > Multiples::kLargest / set.step) return std::nullopt;
    set.step = std::lcm(set.step, units);
  }
  for (; set.decimals > 0 && set.step % 10 == 0; --set.decimals) set.step /= 10;
  // Clients read a fraction as a double, which keeps 15 digits.
  const uint64_t largest = set.decimals > 0 ? power_of_ten(15) : Multiples::kLargest;
  const auto between = [&](const DigitBound& low, const DigitBound& high) {
    if (high.exclusive && units_of(high) == 0) return Term::nothing;
    set.low = units_of(low) + uint64_t{low.exclusive};
    set.high = std::min(units_of(high) - uint64_t{high.exclusive}, largest);
    return grammar.multiples(set);
  };
  return signed_term(grammar, range, set.decimals, between);
}

}  // namespace tokspur
