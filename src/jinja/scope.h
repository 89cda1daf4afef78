// Variables. The template, each iteration of a loop and each call of a macro has its own.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/value.h"

namespace tokspur::jinja {

class Scope {
 public:
  explicit Scope(Scope* parent) : parent_(parent) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  // `name` must outlive the scope.
  void set(std::string_view name, Value value);
  // Here or in an enclosing scope.
  const Value* find(std::string_view name) const;

  // For the macros defined here. It expires with the scope, which may hold those macros in turn.
  std::weak_ptr<Scope*> handle();

 private:
  Scope* parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
  std::shared_ptr<Scope*> handle_;
};

}  // namespace tokspur::jinja
