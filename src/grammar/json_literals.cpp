// How JsonTerms judges the values that a schema spells out, in `enum` and `const`.
#include <algorithm>
#include <cmath>

#include "grammar/json_terms.h"
#include "jinja/json.h"

namespace tokspur {
namespace {

bool is_among(const jinja::Value& value, const Schemas& values) {
  return std::any_of(values.begin(), values.end(),
                     [&](const jinja::Value* other) { return is_same_json(value, *other); });
}

// But for the rounding of both to doubles.
bool is_multiple(double value, double divisor) {
  if (divisor == std::trunc(divisor)) return std::fmod(value, divisor) == 0;
  const double quotient = value / divisor;
  return std::abs(quotient - std::round(quotient)) <= 1e-15 * std::abs(quotient);
}

}  // namespace

Term JsonTerms::literal(const jinja::Value& value) {
  jinja::Text json;
  jinja::append_json(json, value);
  return grammar_.unless(grammar_.text(json.view()), rules_.banned_strings);
}

bool JsonTerms::meets(const jinja::Value& value, const Schemas& schemas) {
  const std::vector<SchemaCase>& options = cases(schemas);
  return std::any_of(options.begin(), options.end(), [&](const SchemaCase& schema) {
    const std::optional<Schemas> listed = schema.listed_values();
    return (listed ? is_among(value, *listed) : !is_among(value, schema.excluded_values())) &&
           meets_limits(value, schema);
  });
}

// Every keyword but those that list values.
bool JsonTerms::meets_limits(const jinja::Value& value, const SchemaCase& schema) {
  if ((type_of_value(value) & schema.types()) == 0) return false;
  if (is_json_number(&value)) {
    const std::vector<double> divisors = schema.divisors();
    return schema.number_range().contains(value.number()) &&
           std::all_of(divisors.begin(), divisors.end(),
                       [&](double divisor) { return is_multiple(value.number(), divisor); });
  }
  if (value.is(jinja::Kind::string)) {
    return grammar_.may_end(grammar_.after(characters(schema, Quoting::raw), value.view()));
  }
  if (value.is(jinja::Kind::sequence)) return items_meet(value.sequence().items, schema);
  return !value.is(jinja::Kind::mapping) || properties_meet(value.mapping(), schema);
}

bool JsonTerms::items_meet(const jinja::Values& items, const SchemaCase& schema) {
  if (items.size() < schema.least("minItems") || items.size() > schema.most("maxItems")) {
    return false;
  }
  Schemas earlier;
  for (const jinja::Value& item : items) {
    if (schema.has_unique_items() && is_among(item, earlier)) return false;
    if (!meets(item, schema.item(earlier.size()))) return false;
    earlier.push_back(&item);
  }
  return true;
}

bool JsonTerms::properties_meet(const jinja::Mapping& object, const SchemaCase& schema) {
  const auto& given = object.entries();
  if (given.size() < schema.least("minProperties") || given.size() > schema.most("maxProperties")) {
    return false;
  }
  for (const std::string_view pattern : schema.name_patterns()) {
    matching(pattern, Quoting::raw, "patternProperties");  // refuses one that cannot be read
  }
  for (const auto& [name, required] : schema.properties()) {
    if (required && object.find(name) == nullptr) return false;
  }
  return std::all_of(given.begin(), given.end(), [&](const jinja::Mapping::Entry& entry) {
    return meets(entry.first, schema.all("propertyNames")) &&
           meets(entry.second, schema.property(entry.first.view()));
  });
}

}  // namespace tokspur
