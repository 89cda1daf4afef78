#include "jinja/scope.h"

#include "jinja/bounds.h"

namespace tokspur::jinja {

Scope::~Scope() = default;

void Scope::set(std::string_view name, Value value) {
  Budget::spend(variables_.size() / 16);
  for (auto& variable : variables_) {
    if (variable.first == name) {
      variable.second = std::move(value);
      return;
    }
  }
  if (variables_.empty()) variables_.reserve(8);
  variables_.emplace_back(name, std::move(value));
}

const Value* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    Budget::spend(scope->variables_.size() / 16);
    for (const auto& variable : scope->variables_) {
      if (variable.first == name) return &variable.second;
    }
  }
  return nullptr;
}

std::weak_ptr<Scope*> Scope::handle() {
  if (!handle_) handle_ = std::make_shared<Scope*>(this);
  return handle_;
}

}  // namespace tokspur::jinja
