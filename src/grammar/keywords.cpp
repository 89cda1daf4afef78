#include "grammar/keywords.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/format.h"
#include "chat/tool_schema.h"

namespace tokspur {
namespace {

// The ValueTypes that an assertion's value may have, which are none if it is never enforced.
const unsigned* assertion_types(std::string_view keyword) {
  constexpr unsigned kCount = ValueTypes::integer;
  constexpr unsigned kNumber = ValueTypes::integer | ValueTypes::fraction;
  constexpr unsigned kSchema = ValueTypes::object | ValueTypes::boolean;
  static const std::unordered_map<std::string_view, unsigned> kAssertions = {
      {"type", ValueTypes::string | ValueTypes::array},
      {"const", ValueTypes::any},
      {"enum", ValueTypes::array},
      {"$ref", ValueTypes::string},
      {"allOf", ValueTypes::array},
      {"anyOf", ValueTypes::array},
      {"oneOf", ValueTypes::array},
      {"not", kSchema},
      {"if", kSchema},
      {"then", kSchema},
      {"else", kSchema},
      {"minimum", kNumber},
      {"maximum", kNumber},
      {"exclusiveMinimum", kNumber | ValueTypes::boolean},
      {"exclusiveMaximum", kNumber | ValueTypes::boolean},
      {"multipleOf", kNumber},
      {"minLength", kCount},
      {"maxLength", kCount},
      {"pattern", ValueTypes::string},
      {"format", ValueTypes::string},
      {"items", kSchema | ValueTypes::array},
      {"prefixItems", ValueTypes::array},
      {"additionalItems", kSchema},
      {"unevaluatedItems", kSchema},
      {"minItems", kCount},
      {"maxItems", kCount},
      {"uniqueItems", ValueTypes::boolean},
      {"properties", ValueTypes::object},
      {"patternProperties", ValueTypes::object},
      {"additionalProperties", kSchema},
      {"unevaluatedProperties", kSchema},
      {"propertyNames", kSchema},
      {"required", ValueTypes::array},
      {"minProperties", kCount},
      {"maxProperties", kCount},
      {"dependencies", ValueTypes::object},
      {"dependentRequired", ValueTypes::object},
      {"dependentSchemas", ValueTypes::object},
      {"contains", 0},
      {"minContains", 0},
      {"maxContains", 0},
      {"$dynamicRef", 0},
      {"$recursiveRef", 0},
      {"disallow", 0},
      {"divisibleBy", 0},
      {"extends", 0}};
  const auto found = kAssertions.find(keyword);
  return found != kAssertions.end() ? &found->second : nullptr;
}

bool is_well_formed(std::string_view keyword, const jinja::Value& value, unsigned types) {
  if ((type_of_value(value) & types) == 0) return false;
  if (types == ValueTypes::integer) return value.number() >= 0;
  if (keyword != "type" && keyword != "required") return true;
  const Schemas names = value.is(jinja::Kind::sequence) ? items_in(&value) : Schemas{&value};
  return std::all_of(names.begin(), names.end(), [&](const jinja::Value* name) {
    return keyword == "type" ? type_of_name(*name) != ValueTypes::any
                             : name->is(jinja::Kind::string);
  });
}

}  // namespace

void cannot_enforce(Strictness strictness, std::string_view keyword, std::string_view when) {
  if (strictness == Strictness::lenient) return;
  throw RequestError("", formatted("its keyword \"{}\" cannot be enforced {}", keyword, when));
}

bool is_assertion(std::string_view keyword) { return assertion_types(keyword) != nullptr; }

void check_keywords(const jinja::Value& schema) {
  if (schema.is(jinja::Kind::boolean)) return;
  if (!schema.is(jinja::Kind::mapping)) {
    throw RequestError("", formatted("it has {} in the place of a schema", schema.description()));
  }
  for (const auto& [keyword, value] : schema.mapping().entries()) {
    const unsigned* types = assertion_types(keyword.view());
    // Serialisers write null for what is not set.
    if (types == nullptr || value.is(jinja::Kind::none)) continue;
    if (*types == 0) cannot_enforce(Strictness::strict, keyword.view(), "in a strict schema");
    if (!is_well_formed(keyword.view(), value, *types)) {
      cannot_enforce(Strictness::strict, keyword.view(), "because its value is malformed");
    }
  }
}

const jinja::Value* find_keyword(const jinja::Value& schema, std::string_view keyword) {
  const jinja::Value* found =
      schema.is(jinja::Kind::mapping) ? schema.mapping().find(keyword) : nullptr;
  return found != nullptr && found->is(jinja::Kind::none) && keyword != "const" ? nullptr : found;
}

const jinja::Value* find_keyword(const jinja::Value& schema, std::string_view keyword,
                                 jinja::Kind kind) {
  const jinja::Value* found = find_keyword(schema, keyword);
  return found != nullptr && found->is(kind) ? found : nullptr;
}

Schemas items_in(const jinja::Value* list) {
  Schemas items;
  if (list == nullptr) return items;
  for (const jinja::Value& item : list->sequence().items) items.push_back(&item);
  return items;
}

const jinja::Value* item_prefix(const jinja::Value& schema) {
  const jinja::Value* prefix = find_keyword(schema, "prefixItems", jinja::Kind::sequence);
  return prefix != nullptr ? prefix : find_keyword(schema, "items", jinja::Kind::sequence);
}

const jinja::Value* later_items(const jinja::Value& schema) {
  const bool is_prefix = find_keyword(schema, "items", jinja::Kind::sequence) != nullptr;
  return find_keyword(schema, is_prefix ? "additionalItems" : "items");
}

bool is_json_number(const jinja::Value* value) {
  return value != nullptr && (value->is(jinja::Kind::integer) || value->is(jinja::Kind::floating));
}

bool is_same_json(const jinja::Value& first, const jinja::Value& second) {
  return type_of_value(first) == type_of_value(second) && jinja::equal(first, second);
}

}  // namespace tokspur
