// Turns "this schema must fail" into a choice of things that must hold. Subtracting terms would
// not do, since a schema's term leaves out some texts that meet it.
#pragma once

#include <deque>
#include <optional>

#include "grammar/schema_case.h"

namespace tokspur {

// One way to meet a keyword.
struct Branch {
  Schemas described;  // must hold
  Schemas met;        // must hold too, as conditions
  Schemas failed;     // must not hold
  std::optional<Refutation> refuted;
};

struct Violations {
  std::vector<Branch> branches;  // a value that takes any of them fails the schema
  std::string_view omitted;      // a keyword that can also fail in other ways, if there is one
};

// For a schema that has `if`.
std::vector<Branch> conditional_branches(const jinja::Value& schema);

// Owns the schemas that its branches point to. Its arguments have passed check_keywords().
class Negations {
 public:
  // `referent` is what the schema's $ref points to, and `known` what holds for the value already.
  Violations violations(const jinja::Value& schema, const jinja::Value* referent,
                        const SchemaCase& known);
  // `needs` is a list of names or a schema, which holds where an object has the property `name`.
  std::vector<Branch> dependency(const jinja::Value& name, const jinja::Value& needs);

 private:
  using Keywords = std::initializer_list<std::pair<std::string_view, jinja::Value>>;

  const jinja::Value* of_type(std::string_view type, Keywords keywords = {});
  Branch without_property(const jinja::Value& name);
  Branch with_wrong_property(std::string_view name, const jinja::Value& schema);
  Branch with_wrong_item(size_t index, const jinja::Value& schema);
  bool add_bound(std::string_view keyword, const jinja::Value& value, Violations& violations);
  bool add_members(std::string_view keyword, const jinja::Value& schema, const SchemaCase& known,
                   Violations& violations);

  std::deque<jinja::Value> made_;
};

}  // namespace tokspur
