#include <utility>

#include "jinja/bounds.h"
#include "jinja/evaluator.h"
#include "jinja/loop.h"

namespace tokspur::jinja {

Value Evaluator::evaluate(const Expression& expression, Scope& scope) {
  using Type = Expression::Type;
  Budget::spend(1);
  if (expression.type == Type::constant) return expression.constant;
  if (expression.type == Type::variable) return look_up(expression, scope);
  const Nesting nesting(depth_, kMaxDepth);
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.type) {
    case Type::list:
    case Type::tuple:
    case Type::dict:
      return evaluate_collection(expression, scope);
    case Type::attribute:
    case Type::item:
    case Type::slice:
      return evaluate_access(expression, scope);
    case Type::call:
    case Type::filter:
    case Type::test:
      return evaluate_call(expression, scope);
    case Type::logical_not:
      return Value::boolean(!evaluate(operands[0], scope).truthy());
    case Type::logical_and:
    case Type::logical_or: {
      Value left = evaluate(operands[0], scope);
      if (left.truthy() == (expression.type == Type::logical_or)) return left;
      return evaluate(operands[1], scope);
    }
    case Type::conditional:
      return evaluate(operands[evaluate(operands[1], scope).truthy() ? 0 : 2], scope);
    case Type::captured:
      return std::exchange(captured_, {});
    default:
      return evaluate_operators(expression, scope);
  }
}

Value Evaluator::look_up(const Expression& variable, const Scope& scope) const {
  if (const Value* local = scope.find(variable.name)) return *local;
  if (const Value* given = variables_.find(variable.name)) return *given;
  if (const Builtin* global = find_global(variable.name)) return Value::function(*global, {});
  return Value::undefined(variable.name.c_str());
}

Value Evaluator::evaluate_collection(const Expression& expression, Scope& scope) {
  Values items;
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  line_ = expression.line;
  if (expression.type != Expression::Type::dict) {
    return Value::sequence(
        std::move(items), expression.type == Expression::Type::list ? Flavor::list : Flavor::tuple);
  }
  Mapping entries;
  for (size_t i = 0; i < items.size(); i += 2) entries.set(items[i], items[i + 1]);
  return Value::mapping(std::move(entries));
}

Value Evaluator::evaluate_access(const Expression& expression, Scope& scope) {
  const Value object = evaluate(expression.operands[0], scope);
  Value keys[3];
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    keys[i - 1] = evaluate(expression.operands[i], scope);
  }
  line_ = expression.line;
  if (expression.type == Expression::Type::slice)
    return slice_of(object, keys[0], keys[1], keys[2]);
  if (expression.type == Expression::Type::item) return item_of(object, keys[0]);
  return object.is(Kind::loop) ? object.object<Loop>().attribute(object, expression.name)
                               : attribute_of(object, expression.name);
}

Value Evaluator::evaluate_operators(const Expression& expression, Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  if (expression.type == Expression::Type::signed_value) {
    line_ = expression.line;
    const int sign = expression.operators[0] == Operator::subtract ? -1 : 1;
    if (!left.is_whole()) return Value::floating(sign * left.number());
    return apply_operator(Operator::multiply, std::move(left), Value::integer(sign));
  }
  const bool comparison = expression.type == Expression::Type::comparison;
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1], scope);
    line_ = expression.line;
    Value result = apply_operator(expression.operators[i], std::move(left), right);
    if (comparison && !result.truthy()) return result;
    left = std::move(comparison ? right : result);
  }
  if (comparison) return Value::boolean(true);
  return left;
}

Value Evaluator::evaluate_call(const Expression& expression, Scope& scope, const Value* caller) {
  const Value subject = evaluate(expression.operands[0], scope);
  Arguments arguments;
  const size_t first_named = expression.operands.size() - expression.keywords.size();
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    Value argument = evaluate(expression.operands[i], scope);
    if (i < first_named) {
      arguments.positional.push_back(std::move(argument));
    } else {
      arguments.named.set(expression.keywords[i - first_named], std::move(argument));
    }
  }
  if (caller != nullptr) arguments.named.set("caller", *caller);

  line_ = expression.line;
  if (expression.type != Expression::Type::call) {
    const char* construct = expression.type == Expression::Type::filter ? "filter" : "test";
    return supported(expression.builtin, construct, expression.name).call(subject, arguments);
  }
  if (subject.is(Kind::macro)) return call_macro(subject.object<Macro>(), arguments);
  if (!subject.is(Kind::function)) fail("cannot call " + subject.description());
  Value result = subject.builtin().call(subject.receiver(), arguments);
  if (subject.builtin().name != "namespace") return result;
  Budget::spend(32);  // for the memory, which stays until the end
  return Value::name_space(name_spaces_.emplace_back(result.mapping()));
}

}  // namespace tokspur::jinja
