#include "grammar/schema_case.h"

#include <algorithm>
#include <unordered_map>

#include "chat/tool_schema.h"
#include "grammar/pattern.h"

namespace tokspur {
namespace {

using jinja::Kind;
using jinja::Value;

// The same for values that are equal and of one type.
size_t hash_of_value(const Value& value) {
  if (value.is(Kind::string)) return std::hash<std::string_view>()(value.view());
  return value.is_number() ? std::hash<double>()(value.number()) : 0;
}

// Leaves the values that are among `others`, or those that are not.
void filter_values(Schemas& values, const Schemas& others, bool among, TimeLimit& limit) {
  std::unordered_multimap<size_t, const Value*> by_hash;
  for (const Value* value : others) by_hash.emplace(hash_of_value(*value), value);
  std::erase_if(values, [&](const Value* value) {
    const auto [first, last] = by_hash.equal_range(hash_of_value(*value));
    return among != std::any_of(first, last, [&](const auto& other) {
             limit.tick();
             return is_same_json(*value, *other.second);
           });
  });
}

unsigned named_types(const Value* type) {
  unsigned bits = 0;
  for (const Value* name : type->is(Kind::sequence) ? items_in(type) : Schemas{type}) {
    bits |= type_of_name(*name);
  }
  return bits;
}

}  // namespace

bool SchemaCase::has(const Value* schema) const {
  return std::any_of(parts_.begin(), parts_.end(), [&](auto& it) { return it.schema == schema; });
}

Schemas SchemaCase::all(std::string_view keyword) const {
  grammar_->time_limit().check();
  Schemas values;
  for (const SchemaPart& part : parts_) {
    if (const Value* value = find_keyword(*part.schema, keyword)) values.push_back(value);
  }
  return values;
}

Schemas SchemaCase::all(std::string_view keyword, Kind kind) const {
  Schemas values = all(keyword);
  std::erase_if(values, [&](const Value* value) { return !value->is(kind); });
  return values;
}

Schemas SchemaCase::refuted(std::string_view keyword) const {
  Schemas values;
  for (const Refutation& refutation : refutations_) {
    if (refutation.keyword == keyword) values.push_back(refutation.value);
  }
  return values;
}

unsigned SchemaCase::types() const {
  unsigned bits = ValueTypes::any;
  for (const Value* type : all("type")) bits &= named_types(type);
  for (const Value* type : refuted("type")) bits &= ~named_types(type);
  return bits;
}

std::optional<Schemas> SchemaCase::listed_values() const {
  std::optional<Schemas> values;
  const auto keep = [&](const Schemas& allowed) {
    if (values) return filter_values(*values, allowed, true, grammar_->time_limit());
    values = allowed;
  };
  for (const Value* only : all("const")) keep({only});
  for (const Value* list : all("enum", Kind::sequence)) keep(items_in(list));
  if (values) filter_values(*values, excluded_values(), false, grammar_->time_limit());
  return values;
}

Schemas SchemaCase::excluded_values() const {
  Schemas values = refuted("const");
  for (const Value* list : refuted("enum")) {
    for (const Value* value : items_in(list)) values.push_back(value);
  }
  return values;
}

NumberRange SchemaCase::number_range() const {
  NumberRange range;
  const auto read = [&](std::string_view inclusive, std::string_view exclusive, auto tighten) {
    for (const SchemaPart& part : parts_) {
      // In draft 4 the exclusive keyword is a switch on the other.
      const Value* flag = find_keyword(*part.schema, exclusive, Kind::boolean);
      for (const std::string_view keyword : {inclusive, exclusive}) {
        const Value* bound = find_keyword(*part.schema, keyword);
        if (!is_json_number(bound)) continue;
        (range.*tighten)({bound->number(),
                          bound->is(Kind::integer) ? std::optional(bound->whole()) : std::nullopt,
                          keyword == exclusive || (flag != nullptr && flag->truthy())});
      }
    }
  };
  read("minimum", "exclusiveMinimum", &NumberRange::raise_low);
  read("maximum", "exclusiveMaximum", &NumberRange::lower_high);
  return range;
}

std::vector<double> SchemaCase::divisors() const {
  std::vector<double> found;
  for (const Value* divisor : all("multipleOf")) {
    if (is_json_number(divisor)) found.push_back(divisor->number());
  }
  return found;
}

uint32_t SchemaCase::least(std::string_view keyword) const {
  double count = 0;
  for (const Value* bound : all(keyword)) {
    if (is_json_number(bound)) count = std::max(count, bound->number());
  }
  return static_cast<uint32_t>(std::min<double>(count, kUnbounded - 1));
}

uint32_t SchemaCase::most(std::string_view keyword) const {
  double count = kUnbounded;
  for (const Value* bound : all(keyword)) {
    if (is_json_number(bound) && bound->number() >= 0) count = std::min(count, bound->number());
  }
  return static_cast<uint32_t>(count);
}

// The schemas for one member of the value. A part's `unevaluated` keyword applies if neither it nor
// a part that it brought in has one.
Schemas SchemaCase::gather(std::string_view unevaluated,
                           const std::function<Schemas(const Value&)>& applying) const {
  grammar_->time_limit().check();
  Schemas schemas;
  std::vector<bool> evaluated(parts_.size());
  for (size_t i = parts_.size(); i-- > 0;) {
    Schemas own = applying(*parts_[i].schema);
    const Value* rest = find_keyword(*parts_[i].schema, unevaluated);
    if (own.empty() && !evaluated[i] && rest != nullptr) own = {rest};
    const bool has_parent = parts_[i].parent != SchemaPart::kNoParent;
    if (has_parent && (evaluated[i] || !own.empty())) evaluated[parts_[i].parent] = true;
    schemas.insert(schemas.begin(), own.begin(), own.end());
  }
  return schemas;
}

size_t SchemaCase::prefix_items() const {
  grammar_->time_limit().check();
  size_t count = 0;
  for (const SchemaPart& part : parts_) {
    count = std::max(count, items_in(item_prefix(*part.schema)).size());
  }
  return count;
}

Schemas SchemaCase::item(size_t index) const {
  return gather("unevaluatedItems", [&](const Value& part) {
    const Value* prefix = item_prefix(part);
    const bool is_early = prefix != nullptr && index < prefix->sequence().items.size();
    const Value* schema = is_early ? &prefix->sequence().items[index] : later_items(part);
    return schema != nullptr ? Schemas{schema} : Schemas();
  });
}

bool SchemaCase::has_unique_items() const {
  const Schemas flags = all("uniqueItems", Kind::boolean);
  return std::any_of(flags.begin(), flags.end(), [](const Value* flag) { return flag->truthy(); });
}

std::vector<SchemaCase::Property> SchemaCase::properties() const {
  std::vector<Property> list;
  std::unordered_map<std::string_view, size_t> places;
  const auto entry = [&](std::string_view name) -> Property& {
    const auto [place, is_new] = places.try_emplace(name, list.size());
    if (is_new) list.push_back({name});
    return list[place->second];
  };
  for (const Value* declared : all("properties", Kind::mapping)) {
    for (const auto& [name, schema] : declared->mapping().entries()) entry(name.view());
  }
  for (const Value* required : all("required", Kind::sequence)) {
    for (const Value* name : items_in(required)) {
      if (name->is(Kind::string)) entry(name->view()).required = true;
    }
  }
  for (const Value* name : refuted("required")) entry(name->view());
  return list;
}

Schemas SchemaCase::member(
    std::optional<std::string_view> name,
    const std::function<std::optional<bool>(std::string_view)>& matches) const {
  return gather("unevaluatedProperties", [&](const Value& part) {
    Schemas own;
    const Value* declared = find_keyword(part, "properties", Kind::mapping);
    if (declared != nullptr && name) {
      if (const Value* schema = declared->mapping().find(*name)) own.push_back(schema);
    }
    if (const Value* patterns = find_keyword(part, "patternProperties", Kind::mapping)) {
      for (const auto& [pattern, schema] : patterns->mapping().entries()) {
        if (matches(pattern.view()).value_or(own.empty())) own.push_back(&schema);
      }
    }
    const Value* additional = find_keyword(part, "additionalProperties");
    if (own.empty() && additional != nullptr) own.push_back(additional);
    return own;
  });
}

Schemas SchemaCase::property(std::string_view name) const {
  static const Value kNever = Value::boolean(false);
  for (const Value* absent : refuted("required")) {
    if (absent->view() == name) return {&kNever};
  }
  return member(name,
                [&](std::string_view pattern) { return pattern_finds(*grammar_, pattern, name); });
}

std::vector<std::string_view> SchemaCase::name_patterns() const {
  std::vector<std::string_view> found;
  for (const Value* patterns : all("patternProperties", Kind::mapping)) {
    for (const auto& [pattern, schema] : patterns->mapping().entries()) {
      found.push_back(pattern.view());
    }
  }
  return found;
}

Schemas SchemaCase::other_property(const std::vector<std::string_view>& matched) const {
  return member(std::nullopt, [&](std::string_view pattern) {
    return std::find(matched.begin(), matched.end(), pattern) != matched.end();
  });
}

bool SchemaCase::is_closed(Place place) const {
  for (const char* keyword : {"additionalProperties", "unevaluatedProperties", "propertyNames"}) {
    if (!all(keyword).empty()) return false;
  }
  const bool declares = std::any_of(parts_.begin(), parts_.end(), [&](const SchemaPart& part) {
    const Value* declared = find_keyword(*part.schema, "properties", Kind::mapping);
    return !part.is_condition && declared != nullptr &&
           (place == Place::arguments || declared->truthy());
  });
  return declares && least("minProperties") <= properties().size();
}

}  // namespace tokspur
