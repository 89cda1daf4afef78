#include "chat/tool_schema.h"

#include <cmath>
#include <utility>

#include "chat/reply_text.h"
#include "jinja/json.h"
#include "jinja/python_strings.h"

namespace tokspur {
namespace {

using jinja::Kind;

// Undefined unless `schema` is an object with this key.
jinja::Value keyword(const jinja::Value& schema, std::string_view key) {
  const jinja::Value* found = schema.is(Kind::mapping) ? schema.mapping().find(key) : nullptr;
  return found != nullptr ? *found : jinja::Value();
}

jinja::Values listed(const jinja::Value& value) {
  if (value.is(Kind::sequence)) return value.sequence().items;
  return value.is(Kind::undefined) ? jinja::Values() : jinja::Values{value};
}

jinja::Values values_in(const jinja::Value& mapping) {
  jinja::Values values;
  if (!mapping.is(Kind::mapping)) return values;
  for (const auto& [key, value] : mapping.mapping().entries()) values.push_back(value);
  return values;
}

// Follows references, which may go round in circles, for a bounded number of schemas.
class SchemaWalk {
 public:
  explicit SchemaWalk(const SchemaReferences& references) : references_(references) {}

  unsigned types(const jinja::Value& schema) {
    if (!enter(schema)) return ValueTypes::any;
    unsigned bits = types(referent(schema));
    const auto restrict_to_any_of = [&](const jinja::Values& choices, const auto& type_of) {
      unsigned allowed = 0;
      for (const jinja::Value& choice : choices) allowed |= type_of(choice);
      if (!choices.empty()) bits &= allowed;
    };
    restrict_to_any_of(listed(keyword(schema, "type")), type_of_name);
    restrict_to_any_of(listed(keyword(schema, "enum")), type_of_value);
    if (const auto only = keyword(schema, "const"); !only.is(Kind::undefined)) {
      bits &= type_of_value(only);
    }
    for (const std::string_view key : {"anyOf", "oneOf"}) {
      restrict_to_any_of(listed(keyword(schema, key)), [&](auto& part) { return types(part); });
    }
    for (const jinja::Value& part : listed(keyword(schema, "allOf"))) bits &= types(part);
    return keyword(schema, "nullable").truthy() ? bits | ValueTypes::null : bits;
  }

  // Over every branch of `schema` that declares the property; 0 if none does.
  unsigned property_types(const jinja::Value& schema, std::string_view name) {
    if (!enter(schema)) return 0;
    const jinja::Value own = keyword(keyword(schema, "properties"), name);
    if (!own.is(Kind::undefined)) return SchemaWalk(references_).types(own);
    unsigned bits = 0;
    for (const jinja::Value& branch : branches(schema)) bits |= property_types(branch, name);
    return bits;
  }

  void add_names(const jinja::Value& schema, std::vector<std::string>& names) {
    if (!enter(schema)) return;
    if (const auto declared = keyword(schema, "properties"); declared.is(Kind::mapping)) {
      for (const auto& entry : declared.mapping().entries()) names.emplace_back(entry.first.view());
    }
    for (const jinja::Value& branch : branches(schema)) add_names(branch, names);
  }

  // Over every branch of `schema` that allows undeclared properties by a keyword; 0 if none does.
  unsigned undeclared_types(const jinja::Value& schema) {
    if (!enter(schema)) return 0;
    jinja::Values schemas = values_in(keyword(schema, "patternProperties"));
    schemas.push_back(keyword(schema, "additionalProperties"));
    schemas.push_back(keyword(schema, "unevaluatedProperties"));
    unsigned bits = 0;
    for (const jinja::Value& open : schemas) {
      if (open.is(Kind::mapping) || open.truthy()) bits |= types(open);
    }
    for (const jinja::Value& branch : branches(schema)) bits |= undeclared_types(branch);
    return bits;
  }

 private:
  bool enter(const jinja::Value& schema) { return schema.is(Kind::mapping) && visits_left_-- > 0; }

  jinja::Value referent(const jinja::Value& schema) const {
    const jinja::Value* target = references_.referent(schema);
    return target != nullptr ? *target : jinja::Value();
  }

  // The schemas inside `schema` that may apply to the same value.
  jinja::Values branches(const jinja::Value& schema) const {
    jinja::Values found = values_in(keyword(schema, "dependentSchemas"));
    found.push_back(referent(schema));
    for (const std::string_view key : {"anyOf", "oneOf", "allOf", "then", "else"}) {
      const jinja::Values parts = listed(keyword(schema, key));
      found.insert(found.end(), parts.begin(), parts.end());
    }
    return found;
  }

  const SchemaReferences& references_;
  int visits_left_ = 200;
};

}  // namespace

unsigned type_of_value(const jinja::Value& value) {
  if (value.is(Kind::none)) return ValueTypes::null;
  if (value.is(Kind::boolean)) return ValueTypes::boolean;
  if (value.is(Kind::string)) return ValueTypes::string;
  if (value.is(Kind::sequence)) return ValueTypes::array;
  if (value.is(Kind::mapping)) return ValueTypes::object;
  return value.number() == std::trunc(value.number()) ? ValueTypes::integer : ValueTypes::fraction;
}

unsigned type_of_name(const jinja::Value& name) {
  static constexpr std::pair<std::string_view, unsigned> kTypeNames[] = {
      {"null", ValueTypes::null},       {"boolean", ValueTypes::boolean},
      {"integer", ValueTypes::integer}, {"number", ValueTypes::integer | ValueTypes::fraction},
      {"string", ValueTypes::string},   {"array", ValueTypes::array},
      {"object", ValueTypes::object}};
  for (const auto& [spelling, bits] : kTypeNames) {
    if (name.is(Kind::string) && name.view() == spelling) return bits;
  }
  return ValueTypes::any;
}

bool ValueTypes::is_surely_string(std::string_view start) const {
  constexpr size_t kLongestScalar = 32;
  if (bits_ == string) return true;
  if ((bits_ & string) == 0 || start.size() <= kLongestScalar) return false;
  return !(start[0] == '{' && (bits_ & object) != 0) && !(start[0] == '[' && (bits_ & array) != 0);
}

std::optional<std::string> ValueTypes::as_other_than_string(std::string_view text) const {
  if (is_surely_string(text)) return std::nullopt;
  std::string_view json = jinja::stripped(text, jinja::Side::both, kReplySpace);
  const bool may_be_string = (bits_ & string) != 0;
  if (may_be_string && json.size() != text.size()) return std::nullopt;
  // Some templates print scalars as Python does, and their models follow.
  if (json == "True") json = "true";
  if (json == "False") json = "false";
  if (json == "None") json = "null";
  const std::optional<jinja::Value> value = jinja::try_parse_json(json);
  if (!value || value->is(Kind::string)) return std::nullopt;
  if (may_be_string && (bits_ & type_of_value(*value)) == 0) return std::nullopt;
  return std::string(json);
}

ToolSchema::ToolSchema(std::string_view definition) {
  const jinja::Value tool = jinja::try_parse_json(definition).value_or(jinja::Value());
  root_ = keyword(keyword(tool, "function"), "parameters");
  references_ = SchemaReferences(root_);
}

std::optional<ValueTypes> ToolSchema::declared(std::string_view parameter) const {
  const unsigned bits = SchemaWalk(references_).property_types(root_, parameter);
  return bits != 0 ? std::optional(ValueTypes(bits)) : std::nullopt;
}

std::vector<std::string> ToolSchema::declared_names() const {
  std::vector<std::string> names;
  SchemaWalk(references_).add_names(root_, names);
  return names;
}

ValueTypes ToolSchema::undeclared() const {
  const unsigned bits = SchemaWalk(references_).undeclared_types(root_);
  return bits != 0 ? ValueTypes(bits) : ValueTypes();
}

ValueTypes ToolSchema::types_of(std::string_view parameter) const {
  const std::optional<ValueTypes> types = declared(parameter);
  return types ? *types : undeclared();
}

}  // namespace tokspur
