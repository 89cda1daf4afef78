#include "chat/tool_schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/percent.h"
#include "chat/jinja/json.h"
#include "chat/jinja/python_strings.h"
#include "chat/reply_text.h"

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

// One step of a JSON pointer in a URI's fragment.
const jinja::Value* pointer_step(const jinja::Value& from, std::string_view spelling) {
  const std::string escaped = percent_decoded(spelling);
  std::string name;
  for (size_t i = 0; i < escaped.size(); ++i) {
    const bool escape = escaped[i] == '~' && i + 1 < escaped.size();
    name += !escape ? escaped[i] : escaped[++i] == '1' ? '/' : '~';
  }
  if (from.is(Kind::mapping)) return from.mapping().find(name);
  if (!from.is(Kind::sequence)) return nullptr;
  size_t index = SIZE_MAX;
  std::from_chars(name.data(), name.data() + name.size(), index);
  return index < from.sequence().items.size() ? &from.sequence().items[index] : nullptr;
}

// Follows references, which may go round in circles, for a bounded number of schemas.
class SchemaWalk {
 public:
  explicit SchemaWalk(const jinja::Value& root) : root_(root) {}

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
    if (!own.is(Kind::undefined)) return SchemaWalk(root_).types(own);
    unsigned bits = property_types(referent(schema), name);
    for (const std::string_view key : {"anyOf", "oneOf", "allOf"}) {
      for (const auto& part : listed(keyword(schema, key))) bits |= property_types(part, name);
    }
    return bits;
  }

 private:
  bool enter(const jinja::Value& schema) { return schema.is(Kind::mapping) && visits_left_-- > 0; }

  jinja::Value referent(const jinja::Value& schema) const {
    const jinja::Value reference = keyword(schema, "$ref");
    const jinja::Value* target =
        reference.is(Kind::string) ? find_referent(root_, reference.view()) : nullptr;
    return target != nullptr ? *target : jinja::Value();
  }

  const jinja::Value& root_;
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

bool is_local_reference(std::string_view reference) {
  return reference == "#" || reference.starts_with("#/");
}

const jinja::Value* find_referent(const jinja::Value& root, std::string_view reference) {
  const jinja::Value* target = is_local_reference(reference) ? &root : nullptr;
  for (size_t at = 1; at < reference.size() && target != nullptr;) {
    const size_t end = std::min(reference.find('/', at + 1), reference.size());
    target = pointer_step(*target, reference.substr(at + 1, end - at - 1));
    at = end;
  }
  return target;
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
}

std::optional<ValueTypes> ToolSchema::declared(std::string_view parameter) const {
  const unsigned bits = SchemaWalk(root_).property_types(root_, parameter);
  return bits != 0 ? std::optional(ValueTypes(bits)) : std::nullopt;
}

ValueTypes ToolSchema::types_of(std::string_view parameter) const {
  if (const std::optional<ValueTypes> types = declared(parameter)) return *types;
  return ValueTypes(SchemaWalk(root_).types(keyword(root_, "additionalProperties")));
}

}  // namespace tokspur
