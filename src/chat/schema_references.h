// What the $ref keywords of one JSON schema point to.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "jinja/value.h"

namespace tokspur {

// A reference is a URI, relative to the nearest $id round it. It names a schema by its $id, and
// then perhaps a part of that by a JSON pointer or an $anchor. Nothing is ever fetched.
class SchemaReferences {
 public:
  SchemaReferences() = default;
  explicit SchemaReferences(const jinja::Value& root);

  // `schema` is a part of the root. Null if it has no $ref, or that leads to nothing in the root.
  const jinja::Value* referent(const jinja::Value& schema) const;

 private:
  void index(const jinja::Value& schema, std::string_view base);
  const jinja::Value* find(std::string_view resource, std::string_view fragment) const;

  std::string_view id_keyword_ = "$id";
  std::string root_uri_;
  std::unordered_map<std::string, jinja::Value> named_;  // by URI, which for an anchor has a "#"
  std::unordered_map<const jinja::Mapping*, std::string> targets_;  // of each $ref, without its "#"
};

}  // namespace tokspur
