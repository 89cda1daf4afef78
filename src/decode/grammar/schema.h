// Reads a JSON schema as a choice between cases, each a list of schemas that must all hold.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/value.h"
#include "decode/grammar/numbers.h"
#include "decode/grammar/time_limit.h"

namespace tokspur {

using Schemas = std::vector<const jinja::Value*>;  // all must hold; none allows any value

// Schemas whose $ref, allOf, anyOf and oneOf are already accounted for. A keyword whose value is of
// the wrong kind counts as absent. Each question checks the time limit.
class SchemaCase {
 public:
  SchemaCase(Schemas parts, TimeLimit& limit) : parts_(std::move(parts)), limit_(&limit) {}

  // The keyword's values, from each part that has it.
  Schemas all(std::string_view keyword) const;
  Schemas all(std::string_view keyword, jinja::Kind kind) const;

  unsigned types() const;  // bits of ValueTypes
  // What enum and const leave, if there is either.
  std::optional<Schemas> listed_values() const;
  NumberRange number_range() const;
  uint32_t least(std::string_view keyword) const;
  uint32_t most(std::string_view keyword) const;

  size_t prefix_items() const;
  Schemas item(size_t index) const;

  struct Property {
    std::string_view name;
    bool required = false;
  };
  // Those that are declared, in order, and then any others that are required.
  std::vector<Property> properties() const;
  Schemas property(std::string_view name) const;
  // Undeclared properties are written only where none is declared, or the schema invites them.
  bool invites_other_properties() const;

 private:
  Schemas parts_;
  TimeLimit* limit_;
};

class SchemaReader {
 public:
  SchemaReader(const jinja::Value& root, TimeLimit& limit) : root_(root), limit_(limit) {}

  // Throws RequestError for a local $ref that leads nowhere, or once the schema has proved too
  // large or too slow.
  std::vector<SchemaCase> cases(const Schemas& schemas);

 private:
  const jinja::Value* referent(std::string_view reference) const;

  const jinja::Value& root_;
  TimeLimit& limit_;
  size_t visits_ = 0;
};

}  // namespace tokspur
