#include "decode/grammar/json_terms.h"

#include <algorithm>

#include "chat/jinja/json.h"
#include "chat/reply_text.h"
#include "chat/tool_schema.h"

namespace tokspur {
namespace {

constexpr size_t kLongestPattern = 4096;

// Surrogates come only in pairs.
Term json_escape(Grammar& grammar) {
  return *pattern_term(grammar,
                       R"(^\\(/|u([0-9a-ceA-CEfF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}|)"
                       R"([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))$)",
                       Quoting::raw);
}

}  // namespace

JsonTerms::JsonTerms(Grammar& grammar, const jinja::Value& root, JsonRules rules)
    : grammar_(grammar),
      reader_(root, grammar.time_limit()),
      rules_(rules),
      raw_character_(character_term(grammar, {{0, kLastCodePoint}}, Quoting::raw)),
      json_character_(grammar.choice(
          {character_term(grammar, {{0, kLastCodePoint}}, Quoting::json), json_escape(grammar)})) {}

Term JsonTerms::value(const Schemas& schemas, int depth) {
  if (const auto found = known_.find({schemas, depth}); found != known_.end()) return found->second;
  std::vector<Term> options;
  for (const SchemaCase& schema : cases(schemas)) {
    options.push_back(value(schema, ValueTypes::any, depth));
  }
  return known_[{schemas, depth}] = grammar_.choice(options);
}

Term JsonTerms::value(const SchemaCase& schema, unsigned types, int depth) {
  types &= schema.types();
  const auto has = [&](unsigned type) { return (types & type) != 0; };
  std::vector<Term> options;
  if (has(ValueTypes::string)) options.push_back(quoted(characters(schema, Quoting::json)));
  if (const std::optional<Schemas> values = schema.listed_values()) {
    options.push_back(listed_values(schema, *values, types & ~ValueTypes::string));
    return grammar_.choice(options);
  }
  if (has(ValueTypes::null)) options.push_back(grammar_.text("null"));
  if (has(ValueTypes::boolean)) {
    options.insert(options.end(), {grammar_.text("true"), grammar_.text("false")});
  }
  if (has(ValueTypes::integer)) {
    const auto term = has(ValueTypes::fraction) ? number_term : integer_term;
    options.push_back(term(grammar_, schema.number_range()));
  }
  if (has(ValueTypes::array) && depth < kDeepest) options.push_back(array(schema, depth));
  if (has(ValueTypes::object) && depth < kDeepest) options.push_back(object(schema, depth));
  return grammar_.choice(options);
}

Term JsonTerms::listed_values(const SchemaCase& schema, const Schemas& values, unsigned types) {
  const NumberRange range = schema.number_range();
  std::vector<Term> options;
  for (const jinja::Value* listed : values) {
    const unsigned type = type_of_value(*listed) & types;
    const bool is_number = (type & (ValueTypes::integer | ValueTypes::fraction)) != 0;
    if (type == 0 || (is_number && !range.contains(listed->number()))) continue;
    jinja::Text json;
    jinja::append_json(json, *listed);
    options.push_back(grammar_.text(json.view()));
  }
  return grammar_.unless(grammar_.choice(options), rules_.banned_strings);
}

Term JsonTerms::characters(const SchemaCase& schema, Quoting quoting) {
  const Term character = quoting == Quoting::raw ? raw_character_ : json_character_;
  const Term free = grammar_.repeat(character);
  Term term = grammar_.repeat(character, schema.least("minLength"), schema.most("maxLength"));
  const auto narrow = [&](std::string_view pattern) {
    if (pattern.empty() || pattern.size() > kLongestPattern) return;
    if (const std::optional<Term> matches = pattern_term(grammar_, pattern, quoting)) {
      term = term == free ? *matches : grammar_.both(*matches, term);
    }
  };
  for (const jinja::Value* pattern : schema.all("pattern", jinja::Kind::string)) {
    narrow(pattern->view());
  }
  if (const std::optional<Schemas> values = schema.listed_values()) {
    std::vector<Term> options;
    for (const jinja::Value* listed : *values) {
      if (!listed->is(jinja::Kind::string)) continue;
      const Term option = spelled(listed->view(), quoting);
      if (term == free || grammar_.both(option, term) != Term::nothing) options.push_back(option);
    }
    return grammar_.choice(options);
  }
  // A format's pattern may be narrower than the format, so it gives way to the other keywords.
  for (const jinja::Value* format : schema.all("format", jinja::Kind::string)) {
    const Term without = term;
    narrow(format_pattern(format->view()));
    if (term == Term::nothing) term = without;
  }
  if (term != free || !rules_.tag_tokens) return term;
  return grammar_.repeat(grammar_.choice({character, grammar_.text({&kTokenMark, 1})}));
}

Term JsonTerms::spelled(std::string_view text, Quoting quoting) {
  if (quoting == Quoting::raw) return grammar_.text(text);
  std::string escaped;
  jinja::append_json_escaped(text, escaped);
  return grammar_.text(escaped);
}

Term JsonTerms::quoted(Term characters) {
  const Term quote = grammar_.text("\"");
  return grammar_.sequence({quote, grammar_.unless(characters, rules_.banned_strings), quote});
}

// Enough for compact, spaced and indented JSON, and too little to get lost in.
Term JsonTerms::gap(int depth) {
  const Term indent = grammar_.choice({grammar_.repeat(grammar_.text(" "), 0, 4 * depth),
                                       grammar_.repeat(grammar_.text("\t"), 0, depth)});
  return grammar_.choice(
      {Term::empty, grammar_.text(" "), grammar_.sequence({grammar_.text("\n"), indent})});
}

// Each of the entries starts with a comma, which the first then loses.
Term JsonTerms::enclosed(std::string_view brackets, Term entries, int depth) {
  const Term filled = grammar_.sequence({grammar_.after(entries, ","), gap(depth)});
  return grammar_.sequence({grammar_.text(brackets.substr(0, 1)),
                            grammar_.may_end(entries) ? grammar_.optional(filled) : filled,
                            grammar_.text(brackets.substr(1))});
}

Term JsonTerms::array(const SchemaCase& schema, int depth) {
  constexpr size_t kLongestPrefix = 64;
  const uint32_t least = schema.least("minItems");
  uint32_t most = schema.most("maxItems");
  if (schema.prefix_items() > kLongestPrefix) most = std::min<uint32_t>(most, kLongestPrefix);
  if (least > most) return Term::nothing;
  const auto entry = [&](uint32_t index) {
    return grammar_.sequence(
        {grammar_.text(","), gap(depth + 1), value(schema.item(index), depth + 1)});
  };
  const auto prefix = static_cast<uint32_t>(std::min<size_t>(schema.prefix_items(), most));
  Term entries = grammar_.repeat(entry(prefix), least - std::min(least, prefix),
                                 most == kUnbounded ? most : most - prefix);
  for (uint32_t index = prefix; index-- > 0;) {
    entries = grammar_.sequence({entry(index), entries});
    if (index >= least) entries = grammar_.optional(entries);
  }
  return enclosed("[]", entries, depth);
}

Term JsonTerms::object(const SchemaCase& schema, int depth) {
  const Term lead = grammar_.sequence({grammar_.text(","), gap(depth + 1)});
  const Term colon = grammar_.choice({grammar_.text(":"), grammar_.text(": ")});
  const auto entry = [&](Term name, const Schemas& schemas) {
    if (name == Term::nothing) return name;
    return grammar_.sequence({lead, quoted(name), colon, value(schemas, depth + 1)});
  };
  std::vector<Member> listed;
  for (const auto& [name, required] : schema.properties()) {
    listed.push_back({entry(spelled(name, Quoting::json), schema.property(name)), required});
  }
  const Term other = entry(other_names(schema, Quoting::json), schema.all("additionalProperties"));
  return enclosed("{}", members(listed, other), depth);
}

Term JsonTerms::other_names(const SchemaCase& schema, Quoting quoting) {
  if (!schema.invites_other_properties() || cases(schema.all("additionalProperties")).empty()) {
    return Term::nothing;
  }
  std::vector<Term> options;
  for (const SchemaCase& names : cases(schema.all("propertyNames"))) {
    if ((names.types() & ValueTypes::string) != 0) options.push_back(characters(names, quoting));
  }
  std::vector<Term> taken;
  for (const auto& property : schema.properties()) taken.push_back(spelled(property.name, quoting));
  if (taken.empty()) return grammar_.choice(options);
  // With one spelling for each character, a listed name cannot come back in disguise.
  const Term plain = grammar_.repeat(character_term(grammar_, {{0, kLastCodePoint}}, quoting));
  return grammar_.unless(grammar_.both(grammar_.choice(options), plain), grammar_.choice(taken));
}

Term JsonTerms::members(const std::vector<Member>& listed, Term other) {
  Term term = grammar_.repeat(other);
  if (rules_.any_order && !listed.empty() && listed.size() <= Grammar::kMostInAnyOrder) {
    return grammar_.sequence({grammar_.any_order(listed), term});
  }
  for (size_t i = listed.size(); i-- > 0;) {
    const Term member = listed[i].term;
    term = grammar_.sequence({listed[i].required ? member : grammar_.optional(member), term});
  }
  return term;
}

}  // namespace tokspur
