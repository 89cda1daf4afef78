// The filters, tests, methods and global functions that templates can call.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "jinja/value.h"

namespace tokspur::jinja {

// As written at the call.
struct Arguments {
  Values positional;
  Mapping named;
};

// As a builtin sees them: by the index of its parameter.
class Parameters {
 public:
  Parameters(const Builtin& builtin, const Arguments& arguments);

  // Only for a required parameter, or one that was given.
  const Value& operator[](size_t index) const { return *values_[index]; }
  bool has(size_t index) const { return values_[index] != nullptr; }
  // Given, and not none.
  bool is_set(size_t index) const { return has(index) && !values_[index]->is(Kind::none); }
  bool flag(size_t index) const { return has(index) && values_[index]->truthy(); }
  int64_t whole_or(size_t index, int64_t otherwise) const;
  std::optional<std::string_view> view_if_set(size_t index) const;

  // For a builtin that takes any arguments.
  const Arguments& all() const { return arguments_; }

 private:
  const Arguments& arguments_;
  const Value* values_[4] = {};
};

struct Builtin {
  std::string_view name;
  // Names with spaces between, and "?" after the optional ones; or "*" for any arguments.
  std::string_view parameters;
  // `self` is what is filtered or tested, or a method's receiver.
  Value (*function)(const Value& self, const Parameters& given);

  Value call(const Value& self, const Arguments& arguments) const {
    return function(self, Parameters(*this, arguments));
  }
};

// Each gives null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& receiver, std::string_view name);
const Builtin* find_global(std::string_view name);

// Fails, naming the `construct` ("filter" or "test"), if `builtin` is null.
const Builtin& supported(const Builtin* builtin, std::string_view construct, std::string_view name);

}  // namespace tokspur::jinja
