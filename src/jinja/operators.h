// Arithmetic, comparison, indexing and attributes.
#pragma once

#include <cstdint>
#include <string>

#include "jinja/value.h"

namespace tokspur::jinja {

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in,
};

Value apply_operator(Operator op, Value left, const Value& right);

// `object.name` looks for a method first, and `object[key]` for an item first. Both give an
// undefined value if there is neither. `name` must outlive the result.
Value attribute_of(const Value& object, const std::string& name);
Value item_of(const Value& object, const Value& key);
// object[start:stop:step], where each may be none.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace tokspur::jinja
