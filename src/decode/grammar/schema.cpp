#include "decode/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "base/format.h"
#include "chat/tool_schema.h"
#include "decode/grammar/grammar.h"

namespace tokspur {
namespace {

using jinja::Kind;
using jinja::Value;

constexpr size_t kMostSchemaVisits = 100'000;
constexpr size_t kMostCaseParts = 64;

const Value* find_keyword(const Value& schema, std::string_view keyword) {
  return schema.is(Kind::mapping) ? schema.mapping().find(keyword) : nullptr;
}

const Value* find_keyword(const Value& schema, std::string_view keyword, Kind kind) {
  const Value* found = find_keyword(schema, keyword);
  return found != nullptr && found->is(kind) ? found : nullptr;
}

bool is_json_number(const Value* value) {
  return value != nullptr && (value->is(Kind::integer) || value->is(Kind::floating));
}

// The same for values that are equal and of one type.
size_t hash_of_value(const Value& value) {
  if (value.is(Kind::string)) return std::hash<std::string_view>()(value.view());
  return value.is_number() ? std::hash<double>()(value.number()) : 0;
}

Schemas items_in(const Value* list) {
  Schemas items;
  if (list == nullptr) return items;
  for (const Value& item : list->sequence().items) items.push_back(&item);
  return items;
}

// Older drafts give the prefix in `items`.
const Value* item_prefix(const Value& schema) {
  const Value* prefix = find_keyword(schema, "prefixItems", Kind::sequence);
  return prefix != nullptr ? prefix : find_keyword(schema, "items", Kind::sequence);
}

}  // namespace

Schemas SchemaCase::all(std::string_view keyword) const {
  limit_->check();
  Schemas values;
  for (const Value* part : parts_) {
    if (const Value* value = find_keyword(*part, keyword)) values.push_back(value);
  }
  return values;
}

Schemas SchemaCase::all(std::string_view keyword, Kind kind) const {
  Schemas values = all(keyword);
  std::erase_if(values, [&](const Value* value) { return !value->is(kind); });
  return values;
}

unsigned SchemaCase::types() const {
  unsigned bits = ValueTypes::any;
  for (const Value* type : all("type")) {
    unsigned named = 0;
    for (const Value* name : type->is(Kind::sequence) ? items_in(type) : Schemas{type}) {
      named |= type_of_name(*name);
    }
    bits &= named;
  }
  return bits;
}

std::optional<Schemas> SchemaCase::listed_values() const {
  std::optional<Schemas> values;
  const auto keep = [&](const Schemas& allowed) {
    if (!values) {
      values = allowed;
      return;
    }
    std::unordered_multimap<size_t, const Value*> by_hash;
    for (const Value* value : allowed) by_hash.emplace(hash_of_value(*value), value);
    std::erase_if(*values, [&](const Value* value) {
      const auto [first, last] = by_hash.equal_range(hash_of_value(*value));
      return std::none_of(first, last, [&](const auto& other) {
        limit_->tick();
        return type_of_value(*value) == type_of_value(*other.second) &&
               jinja::equal(*value, *other.second);
      });
    });
  };
  for (const Value* only : all("const")) keep({only});
  for (const Value* list : all("enum", Kind::sequence)) keep(items_in(list));
  return values;
}

NumberRange SchemaCase::number_range() const {
  NumberRange range;
  const auto read = [&](std::string_view inclusive, std::string_view exclusive, auto tighten) {
    for (const Value* part : parts_) {
      // In draft 4 the exclusive keyword is a switch on the other.
      const Value* flag = find_keyword(*part, exclusive, Kind::boolean);
      for (const std::string_view keyword : {inclusive, exclusive}) {
        const Value* bound = find_keyword(*part, keyword);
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

size_t SchemaCase::prefix_items() const {
  limit_->check();
  size_t count = 0;
  for (const Value* part : parts_) count = std::max(count, items_in(item_prefix(*part)).size());
  return count;
}

Schemas SchemaCase::item(size_t index) const {
  Schemas schemas;
  for (const Value* part : parts_) {
    const Value* prefix = item_prefix(*part);
    const Value* rest = find_keyword(*part, "items");
    if (rest == prefix && rest != nullptr) rest = find_keyword(*part, "additionalItems");
    if (prefix != nullptr && index < prefix->sequence().items.size()) {
      schemas.push_back(&prefix->sequence().items[index]);
    } else if (rest != nullptr) {
      schemas.push_back(rest);
    }
  }
  return schemas;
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
  return list;
}

Schemas SchemaCase::property(std::string_view name) const {
  limit_->check();
  Schemas schemas;
  for (const Value* part : parts_) {
    const Value* declared = find_keyword(*part, "properties");
    const Value* schema = declared != nullptr ? find_keyword(*declared, name) : nullptr;
    if (schema == nullptr && find_keyword(*part, "patternProperties") == nullptr) {
      schema = find_keyword(*part, "additionalProperties");
    }
    if (schema != nullptr) schemas.push_back(schema);
  }
  return schemas;
}

bool SchemaCase::invites_other_properties() const {
  return all("patternProperties").empty() &&
         (all("properties").empty() || !all("additionalProperties").empty());
}

std::vector<SchemaCase> SchemaReader::cases(const Schemas& schemas) {
  struct Draft {
    Schemas unread;
    Schemas parts;
    Schemas choices;  // lists, from each of which one schema is still to be picked
  };
  std::vector<SchemaCase> found;
  for (std::vector<Draft> drafts = {{schemas}}; !drafts.empty();) {
    Draft draft = std::move(drafts.back());
    drafts.pop_back();
    bool possible = true;
    for (size_t i = 0; i < draft.unread.size() && possible; ++i) {
      const Value& schema = *draft.unread[i];
      limit_.check();
      // The waiting drafts count too: each takes memory now, and a visit later.
      if (++visits_ + drafts.size() > kMostSchemaVisits || draft.parts.size() > kMostCaseParts) {
        throw RequestError("", formatted("it is too large: it unfolds into more than {} schemas, "
                                         "or more than {} for one value",
                                         kMostSchemaVisits, kMostCaseParts));
      }
      possible = !schema.is(Kind::boolean) || schema.truthy();
      if (std::count(draft.parts.begin(), draft.parts.end(), &schema) > 0) continue;
      draft.parts.push_back(&schema);
      if (const Value* reference = find_keyword(schema, "$ref", Kind::string)) {
        if (const Value* target = referent(reference->view())) draft.unread.push_back(target);
      }
      for (const Value* part : items_in(find_keyword(schema, "allOf", Kind::sequence))) {
        draft.unread.push_back(part);
      }
      for (const std::string_view keyword : {"anyOf", "oneOf"}) {
        const Value* list = find_keyword(schema, keyword, Kind::sequence);
        if (list != nullptr) draft.choices.push_back(list);
      }
    }
    if (!possible) continue;
    if (draft.choices.empty()) {
      found.emplace_back(std::move(draft.parts), limit_);
      continue;
    }
    const Schemas options = items_in(draft.choices.back());
    draft.choices.pop_back();
    for (const Value* option : options) drafts.push_back({{option}, draft.parts, draft.choices});
  }
  return found;
}

// Null for a reference to another document or to an anchor.
const Value* SchemaReader::referent(std::string_view reference) const {
  if (!is_local_reference(reference)) return nullptr;
  const Value* target = find_referent(root_, reference);
  if (target == nullptr) {
    throw RequestError("", formatted("its $ref \"{}\" points to nothing", reference));
  }
  return target;
}

}  // namespace tokspur
