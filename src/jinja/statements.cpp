#include <algorithm>
#include <utility>

#include "base/format.h"
#include "jinja/bounds.h"
#include "jinja/evaluator.h"
#include "jinja/loop.h"
#include "jinja/printing.h"

namespace tokspur::jinja {

Text Evaluator::render(const Body& body) {
  Scope top(nullptr);
  Text out;
  run(body, top, out);
  return out;
}

Evaluator::Flow Evaluator::run(const Body& body, Scope& scope, Text& out) {
  const Nesting nesting(depth_, kMaxDepth);
  Budget::spend(1 + body.size());
  for (const Statement& statement : body) {
    line_ = statement.line;
    if (const Flow flow = run(statement, scope, out); flow != Flow::onward) return flow;
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::run(const Statement& statement, Scope& scope, Text& out) {
  using Type = Statement::Type;
  const std::vector<Expression>& expressions = statement.expressions;
  switch (statement.type) {
    case Type::output:
      append_printed(out, evaluate(expressions[0], scope));
      break;
    case Type::choice:
      return run_choice(statement, scope, out);
    case Type::loop:
      return run_loop(statement, scope, out);
    case Type::leave_loop:
      return Flow::leave_loop;
    case Type::next_iteration:
      return Flow::next_iteration;
    case Type::assign:
      assign(expressions[0], evaluate(expressions[1], scope), scope);
      break;
    case Type::assign_block:
    case Type::filter_block:
      return run_captured(statement, scope, out);
    case Type::scope:
      return run_scope(statement, scope, out);
    case Type::macro:
      scope.set(statement.signature.name, make_macro(statement, scope));
      break;
    case Type::call_block:
      run_call_block(statement, scope, out);
      break;
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::run_choice(const Statement& statement, Scope& scope, Text& out) {
  for (size_t i = 0; i < statement.expressions.size(); ++i) {
    const Expression& condition = statement.expressions[i];
    if (!evaluate(condition, scope).truthy()) continue;
    const size_t start = out.size();
    const Flow flow = run(statement.bodies[i], scope, out);
    if (condition.type == Expression::Type::variable && condition.name == watched_.name) {
      out.mark_opening(start, watched_.label);
    }
    return flow;
  }
  const bool has_else = statement.bodies.size() > statement.expressions.size();
  return has_else ? run(statement.bodies.back(), scope, out) : Flow::onward;
}

Evaluator::Flow Evaluator::run_loop(const Statement& statement, Scope& scope, Text& out) {
  const Expression& target = statement.expressions[0];
  Loop::Condition condition;
  if (statement.expressions.size() > 2) {
    condition = [&](const Value& item) {
      Scope inner(&scope);
      assign(target, item, inner);
      return evaluate(statement.expressions[2], inner).truthy();
    };
  }
  const auto loop = std::make_shared<Loop>(items_of(evaluate(statement.expressions[1], scope)),
                                           std::move(condition));
  bool completed_one = false;  // in Jinja, an iteration that was cut short does not count
  for (Flow flow = Flow::onward; flow != Flow::leave_loop && loop->advance();) {
    const Value& item = loop->item();
    Scope inner(&scope);
    inner.set("loop", Value::opaque(Kind::loop, loop));
    assign(target, item, inner);
    const size_t start = out.size();
    flow = run(statement.bodies[0], inner, out);
    if (item.is(Kind::mapping) && item.mapping().label) {
      out.mark_opening(start, *item.mapping().label);
    }
    completed_one |= flow == Flow::onward;
  }
  loop->end();
  if (completed_one || statement.bodies.size() == 1) return Flow::onward;
  Scope inner(&scope);
  return run(statement.bodies[1], inner, out);
}

Evaluator::Flow Evaluator::run_captured(const Statement& statement, Scope& scope, Text& out) {
  Scope inner(&scope);
  Text captured;
  if (const Flow flow = run(statement.bodies[0], inner, captured); flow != Flow::onward)
    return flow;
  captured_ = Value::string(std::move(captured));
  Value value = evaluate(statement.expressions.back(), inner);
  if (statement.type == Statement::Type::assign_block) {
    assign(statement.expressions[0], std::move(value), scope);
  } else {
    append_printed(out, value);
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::run_scope(const Statement& statement, Scope& scope, Text& out) {
  Scope inner(&scope);
  for (size_t i = 0; i < statement.expressions.size(); i += 2) {
    assign(statement.expressions[i], evaluate(statement.expressions[i + 1], scope), inner);
  }
  return run(statement.bodies[0], inner, out);
}

void Evaluator::run_call_block(const Statement& statement, Scope& scope, Text& out) {
  const Value caller = make_macro(statement, scope);
  append_printed(out, evaluate_call(statement.expressions[0], scope, &caller));
}

void Evaluator::assign(const Expression& target, Value value, Scope& scope) {
  if (target.type == Expression::Type::variable) return scope.set(target.name, std::move(value));
  if (target.type == Expression::Type::attribute) {
    const Value owner = evaluate(target.operands[0], scope);
    if (!owner.is(Kind::name_space)) fail("cannot set an attribute of " + owner.description());
    return owner.name_space().set(target.name, std::move(value));
  }
  const Values items = items_of(value);
  if (items.size() != target.operands.size()) {
    fail(formatted("cannot unpack {} items into {}", items.size(), target.operands.size()));
  }
  for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
}

Value Evaluator::make_macro(const Statement& definition, Scope& scope) {
  return Value::opaque(Kind::macro, std::make_shared<Macro>(Macro{&definition, scope.handle()}));
}

Value Evaluator::call_macro(const Macro& macro, const Arguments& arguments) {
  const MacroSignature& signature = macro.definition->signature;
  const auto home = macro.scope.lock();
  if (!home)
    fail(formatted("calling '{}' after its block has ended is not supported", signature.name));
  Scope inner(*home);

  const Values& positional = arguments.positional;
  const auto& parameters = signature.parameters;
  const auto bound = static_cast<ptrdiff_t>(std::min(positional.size(), parameters.size()));
  Mapping kwargs;
  for (const auto& [key, value] : arguments.named.entries()) {
    const std::string_view name = key.view();
    if (name == "caller") {
      inner.set("caller", value);
    } else if (std::none_of(parameters.begin() + bound, parameters.end(),
                            [name](const auto& parameter) { return parameter.name == name; })) {
      kwargs.set(key, value);
    }
  }
  if ((!signature.takes_varargs && positional.size() > parameters.size()) ||
      (!signature.takes_kwargs && !kwargs.entries().empty())) {
    fail(formatted("'{}' is given an argument that it does not take", signature.name));
  }
  if (signature.takes_kwargs) inner.set("kwargs", Value::mapping(std::move(kwargs)));
  if (signature.takes_varargs) {
    inner.set("varargs",
              Value::sequence(Values(positional.begin() + bound, positional.end()), Flavor::tuple));
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    const Value* given = i < positional.size() ? &positional[i] : arguments.named.find(name);
    if (given != nullptr) {
      inner.set(name, *given);
    } else {
      inner.set(name, fallback ? evaluate(*fallback, inner) : Value::undefined(name.c_str()));
    }
  }

  Text out;
  run(macro.definition->bodies[0], inner, out);
  return Value::string(std::move(out));
}

}  // namespace tokspur::jinja
