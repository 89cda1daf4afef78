// The keywords of JSON Schema, and what happens to one that cannot be enforced.
#pragma once

#include <string_view>
#include <vector>

#include "jinja/value.h"

namespace tokspur {

using Schemas = std::vector<const jinja::Value*>;  // all must hold; none allows any value

enum class Strictness : uint8_t {
  lenient,  // what cannot be enforced is passed over, and so are conditions such as `not`
  strict,   // it is refused
};

// Throws RequestError if the schema is strict. `keyword` "cannot be enforced" `when`.
void cannot_enforce(Strictness strictness, std::string_view keyword, std::string_view when);

// Whether the keyword can make a value invalid. Annotations and unknown words cannot.
bool is_assertion(std::string_view keyword);
// For a strict schema. Throws RequestError for a keyword of its own that is malformed, or that is
// never enforced.
void check_keywords(const jinja::Value& schema);

const jinja::Value* find_keyword(const jinja::Value& schema, std::string_view keyword);
const jinja::Value* find_keyword(const jinja::Value& schema, std::string_view keyword,
                                 jinja::Kind kind);
// None for null.
Schemas items_in(const jinja::Value* list);
// The schemas of an array's first items, which older drafts give in `items`, and that of the rest.
const jinja::Value* item_prefix(const jinja::Value& schema);
const jinja::Value* later_items(const jinja::Value& schema);

bool is_json_number(const jinja::Value* value);
bool is_same_json(const jinja::Value& first, const jinja::Value& second);

}  // namespace tokspur
