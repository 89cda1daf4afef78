// Terms for the JSON texts that meet a schema.
#pragma once

#include <map>
#include <utility>

#include "decode/grammar/characters.h"
#include "decode/grammar/schema.h"

namespace tokspur {

struct JsonRules {
  bool any_order = false;  // of an object's properties; otherwise the schema's
  // Whether a string with no limits may hold tags that are tokens, such as <think>.
  bool tag_tokens = false;
  Term banned_strings = Term::nothing;  // as they stand between the quotes
};

// A `depth` counts the arrays and objects round a value. None is written inside kDeepest others,
// which is also what unfolds a recursive schema into a finite term.
class JsonTerms {
 public:
  static constexpr int kDeepest = 32;

  JsonTerms(Grammar& grammar, const jinja::Value& root, JsonRules rules);

  std::vector<SchemaCase> cases(const Schemas& schemas) { return reader_.cases(schemas); }
  Term value(const Schemas& schemas, int depth);
  // Only values of these ValueTypes.
  Term value(const SchemaCase& schema, unsigned types, int depth);
  // A string's characters, without quotes.
  Term characters(const SchemaCase& schema, Quoting quoting);
  // The names that `schema` allows beside those that it lists.
  Term other_names(const SchemaCase& schema, Quoting quoting);
  // The members, and then any number of `other`.
  Term members(const std::vector<Member>& listed, Term other);

 private:
  Term spelled(std::string_view text, Quoting quoting);
  Term quoted(Term characters);
  Term gap(int depth);
  Term listed_values(const SchemaCase& schema, const Schemas& values, unsigned types);
  Term array(const SchemaCase& schema, int depth);
  Term object(const SchemaCase& schema, int depth);
  Term enclosed(std::string_view brackets, Term entries, int depth);

  Grammar& grammar_;
  SchemaReader reader_;
  JsonRules rules_;
  Term raw_character_;
  Term json_character_;  // in any of its spellings
  std::map<std::pair<Schemas, int>, Term> known_;
};

}  // namespace tokspur
