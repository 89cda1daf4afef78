// One rendering of a parsed template.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>

#include "jinja/builtins.h"
#include "jinja/scope.h"
#include "jinja/syntax.h"
#include "jinja/template.h"

namespace tokspur::jinja {

class Evaluator {
 public:
  Evaluator(const Mapping& variables, WatchedVariable watched)
      : variables_(variables), watched_(watched) {}

  Text render(const Body& body);
  // Of what ran last, which is where an error belongs.
  int line() const { return line_; }

 private:
  // Statements and expressions within each other, through macros too.
  static constexpr int kMaxDepth = 300;

  enum class Flow : uint8_t { onward, leave_loop, next_iteration };

  struct Macro {
    const Statement* definition;
    std::weak_ptr<Scope*> scope;
  };

  // In statements.cpp.
  Flow run(const Body& body, Scope& scope, Text& out);
  Flow run(const Statement& statement, Scope& scope, Text& out);
  Flow run_choice(const Statement& statement, Scope& scope, Text& out);
  Flow run_loop(const Statement& statement, Scope& scope, Text& out);
  Flow run_captured(const Statement& statement, Scope& scope, Text& out);
  Flow run_scope(const Statement& statement, Scope& scope, Text& out);
  void run_call_block(const Statement& statement, Scope& scope, Text& out);
  void assign(const Expression& target, Value value, Scope& scope);
  Value call_macro(const Macro& macro, const Arguments& arguments);
  static Value make_macro(const Statement& definition, Scope& scope);

  // In expressions.cpp.
  Value evaluate(const Expression& expression, Scope& scope);
  Value look_up(const Expression& variable, const Scope& scope) const;
  Value evaluate_collection(const Expression& expression, Scope& scope);
  Value evaluate_access(const Expression& expression, Scope& scope);
  Value evaluate_operators(const Expression& expression, Scope& scope);
  Value evaluate_call(const Expression& expression, Scope& scope, const Value* caller = nullptr);

  const Mapping& variables_;
  WatchedVariable watched_;
  // Owned here and not by their values, since they can hold each other.
  std::deque<Mapping> name_spaces_;
  Value captured_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace tokspur::jinja
