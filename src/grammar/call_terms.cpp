#include "grammar/call_terms.h"

#include "base/error.h"
#include "base/format.h"
#include "chat/formats/xml.h"
#include "chat/reply_text.h"
#include "chat/tool_schema.h"
#include "grammar/json_terms.h"
#include "jinja/json.h"

namespace tokspur {
namespace {

// Of a tool or a parameter in the XML format.
Term xml_name(Grammar& grammar) {
  const CodeRanges allowed = {{' ', ';'}, {'=', '='}, {'?', kLastCodePoint}};
  return grammar.both(grammar.repeat(character_term(grammar, allowed, Quoting::raw), 1),
                      grammar.repeat(grammar.range(0, 255), 0, kLongestXmlName - 1));
}

bool is_xml_name(std::string_view name) {
  return !name.empty() && name.size() < kLongestXmlName && name.find_first_of("<>\n") == name.npos;
}

// The XML format's parameters. Strings stand bare there, and other values as JSON.
class XmlParameters {
 public:
  XmlParameters(Grammar& grammar, const ToolSchema& schema, Strictness strictness)
      : grammar_(grammar),
        schema_(schema),
        strictness_(strictness),
        json_(grammar, schema.root(),
              {.strictness = strictness,
               .any_order = true,
               .tag_tokens = true,
               .banned_strings = grammar.containing(inline_ending())}) {
    const Term line = grammar.choice({grammar.text(kParameterClose), grammar.text(kParameterOpen),
                                      grammar.text(kFunctionClose)});
    const Term ending =
        grammar.choice({inline_ending(), grammar.sequence({grammar.text("\n"), line})});
    ends_early_ = grammar.after(grammar.containing(ending), "\n");
  }

  Term all(const ReplySyntax& syntax) {
    const JsonTerms::Entry entry = [&](Term key, const Schemas& value,
                                       std::optional<std::string_view> listed) {
      if (listed)
        return parameter(is_xml_name(*listed) ? key : Term::nothing, value,
                         schema_.types_of(*listed));
      // The parser types a value by its name, which another branch of the schema may declare.
      return parameter(grammar_.unless(grammar_.both(key, xml_name(grammar_)), declared_names()),
                       value, schema_.undeclared());
    };
    std::vector<Term> options;
    for (const SchemaCase& object : json_.cases({&schema_.root()})) {
      if ((object.types() & ValueTypes::object) == 0) continue;
      if (object.listed_values()) {
        cannot_enforce(strictness_, object.all("enum").empty() ? "const" : "enum",
                       "for all the arguments at once, with this model");
      }
      json_.check_exclusions(object, ValueTypes::object);
      const Term entries = json_.entries(object, Quoting::raw, SchemaCase::Place::arguments, entry);
      options.push_back(entries);
      for (const auto& [name, required] : object.properties()) {
        if (syntax.quotes_value_end && required && is_free_text(object, name))
          options.push_back(ending_in_markup(entries, name));
      }
    }
    return grammar_.choice(options);
  }

 private:
  Term any_text() { return json_.characters(json_.cases({}).front(), Quoting::raw); }

  bool is_free_text(const SchemaCase& object, std::string_view name) {
    if (schema_.types_of(name).bits() != ValueTypes::string) return false;
    const std::vector<SchemaCase>& cases = json_.cases(object.property(name));
    return cases.size() == 1 && json_.characters(cases.front(), Quoting::raw) == any_text();
  }

  // The other parameters, and then this one with closing tags among its lines. Only the last may
  // have them: where a parameter is still due, those tags must lead the model on to it. They
  // then no longer force the call to end, so this is only for conversations that quote them.
  Term ending_in_markup(Term entries, std::string_view name) {
    const std::string opening = formatted("{}{}>\n", kParameterOpen, name);
    const std::string closing = formatted("\n{}\n", kParameterClose);
    const Term text = grammar_.unless(any_text(), ends_early_);
    const Term function_close = grammar_.text(kFunctionClose);
    const Term no_tag = character_term(grammar_, {{'!', ';'}, {'=', kLastCodePoint}}, Quoting::raw);
    const Term more = grammar_.sequence(
        {grammar_.optional(grammar_.sequence({function_close, grammar_.text("\n")})),
         grammar_.repeat(grammar_.one_of(kReplySpace)), no_tag, text, grammar_.text(closing)});
    const Term last_line = grammar_.sequence(
        {function_close, grammar_.optional(grammar_.text("\n")), grammar_.text(closing)});
    return grammar_.sequence({grammar_.after(entries, opening + closing), grammar_.text(opening),
                              text, grammar_.text(closing),
                              grammar_.repeat(grammar_.choice({more, last_line}), 1)});
  }

  Term declared_names() {
    std::vector<Term> names;
    for (const std::string& name : schema_.declared_names()) names.push_back(grammar_.text(name));
    return grammar_.choice(names);
  }

  // Where the parser could take a closing tag in the middle of a line for the value's end.
  Term inline_ending() {
    const Term tag = grammar_.choice({grammar_.text(kParameterOpen), grammar_.text(kFunctionClose),
                                      grammar_.text(kCallClose), grammar_.text(kCallOpen),
                                      grammar_.text({&kTokenMark, 1})});
    return grammar_.sequence(
        {grammar_.text(kParameterClose), grammar_.repeat(grammar_.one_of(kReplySpace)), tag});
  }

  Term parameter(Term key, const Schemas& schemas, ValueTypes types) {
    if (key == Term::nothing) return key;
    std::vector<Term> options;
    for (const SchemaCase& schema : json_.cases(schemas)) {
      options.push_back(json_.value(schema, types.bits() & ~ValueTypes::string, 1));
      if ((schema.types() & types.bits() & ValueTypes::string) == 0) continue;
      const Term text = grammar_.unless(json_.characters(schema, Quoting::raw), lookalikes(types));
      options.push_back(grammar_.unless(text, ends_early_));
    }
    return grammar_.sequence({grammar_.text(kParameterOpen), key, grammar_.text(">\n"),
                              grammar_.choice(options), grammar_.text("\n"),
                              grammar_.text(kParameterClose), grammar_.text("\n")});
  }

  // The strings that the parser could read as another of the types.
  Term lookalikes(ValueTypes types) {
    static constexpr std::pair<unsigned, std::string_view> kPatterns[] = {
        {ValueTypes::null, "^(null|None)$"},
        {ValueTypes::boolean, "^([tT]rue|[fF]alse)$"},
        {ValueTypes::integer | ValueTypes::fraction, R"(^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$)"}};
    const auto bracketed = [&](unsigned bits, std::string_view open, std::string_view close) {
      if ((types.bits() & bits) == 0) return Term::nothing;
      return grammar_.sequence({grammar_.text(open), grammar_.anything(), grammar_.text(close)});
    };
    std::vector<Term> options = {bracketed(ValueTypes::array, "[", "]"),
                                 bracketed(ValueTypes::object, "{", "}")};
    for (const auto& [bits, pattern] : kPatterns) {
      if ((types.bits() & bits) == 0) continue;
      options.push_back(*pattern_term(grammar_, pattern, Quoting::raw));
    }
    return grammar_.choice(options);
  }

  Grammar& grammar_;
  const ToolSchema& schema_;
  Strictness strictness_;
  JsonTerms json_;
  Term ends_early_;  // bare strings in which the parser would see the end of the value
};

Term json_arguments(Grammar& grammar, const jinja::Value& schema, Strictness strictness) {
  JsonTerms json(grammar, schema,
                 {.strictness = strictness, .any_order = true, .tag_tokens = true});
  std::vector<Term> options;
  for (const SchemaCase& object : json.cases({&schema})) {
    options.push_back(json.value(object, ValueTypes::object, 1, SchemaCase::Place::arguments));
  }
  return grammar.choice(options);
}

}  // namespace

CallTerms::CallTerms(Grammar& grammar, const ReplySyntax& syntax)
    : grammar_(grammar),
      syntax_(syntax),
      format_(*syntax.format),
      opening_(grammar.text(marked_call_open(syntax))),
      space_(grammar.choice(
          {Term::empty, grammar.text(" "),
           grammar.sequence({grammar.text("\n"), grammar.repeat(grammar.text(" "), 0, 4)})})) {}

Term CallTerms::head(const Tool& tool) {
  if (format_.is_json()) {
    return grammar_.sequence({space_, grammar_.text("{"), space_, grammar_.text("\"name\":"),
                              space_, grammar_.text(jinja::json_quoted(tool.name))});
  }
  if (!is_xml_name(tool.name)) return Term::nothing;
  return grammar_.sequence({space_, grammar_.text(kFunctionOpen), grammar_.text(tool.name + ">")});
}

// An XML call's tail has the tag, since only the parser can tell where a loose one ends.
Term CallTerms::closing() {
  return format_.is_json() && format_.has_tags() ? closing_tag() : Term::empty;
}

Term CallTerms::list(Term item) {
  if (!format_.allows_list) return Term::nothing;
  const Term more = grammar_.repeat(grammar_.sequence({grammar_.text(","), item}));
  return grammar_.sequence({opening_, space_, grammar_.text("["), item, more, space_,
                            grammar_.text("]"), grammar_.anything()});
}

Term CallTerms::after_list_item() {
  if (!format_.allows_list) return Term::nothing;
  return grammar_.sequence({space_, grammar_.one_of(",]"), grammar_.anything()});
}

Term CallTerms::closing_tag() {
  return grammar_.sequence(
      {grammar_.optional(grammar_.text("\n")), grammar_.text(format_.call_close)});
}

Term CallTerms::json_tail(Term arguments) {
  const Term key = grammar_.text(format_.spelled(format_.arguments_key) + ":");
  return grammar_.sequence(
      {grammar_.text(","), space_, key, space_, arguments, space_, grammar_.text("}")});
}

Term CallTerms::schema_tail(const Tool& tool) {
  const Strictness strictness = tool.strict ? Strictness::strict : Strictness::lenient;
  ToolSchema schema(tool.definition);
  if (!schema.root().is(jinja::Kind::mapping)) {  // a tool without parameters
    schema = ToolSchema(R"({"function": {"parameters": {"properties": {}}}})");
  }
  const Term tail =
      !format_.is_json()
          ? grammar_.sequence({grammar_.text("\n"),
                               XmlParameters(grammar_, schema, strictness).all(syntax_),
                               grammar_.text(kFunctionClose), closing_tag()})
          : json_tail(json_arguments(grammar_, schema.root(), strictness));
  if (tail == Term::nothing) throw RequestError("", "no arguments that can be written meet it");
  return tail;
}

Term CallTerms::loose_tail() {
  if (loose_tail_) return *loose_tail_;
  if (format_.is_json()) {
    return *(loose_tail_ =
                 json_tail(json_arguments(grammar_, jinja::Value(), Strictness::lenient)));
  }
  // A value may hold any markup, so only the parser can tell where it ends. What is left to demand
  // is that the turn ends where the parser would find the call whole, with the slips that it mends.
  const Term space = grammar_.repeat(grammar_.one_of(kReplySpace));
  const Term function_close = grammar_.text(kFunctionClose);
  const Term ending = grammar_.choice({grammar_.sequence({grammar_.text(kParameterClose), space,
                                                          grammar_.optional(function_close)}),
                                       grammar_.sequence({grammar_.text("\n"), function_close})});
  const Term parameters = grammar_.sequence({grammar_.text(kParameterOpen), xml_name(grammar_),
                                             grammar_.text(">"), grammar_.anything(), ending, space,
                                             grammar_.optional(grammar_.text(kCallClose)), space});
  const Term none = grammar_.sequence({function_close, closing_tag()});
  return *(loose_tail_ = grammar_.sequence({space_, grammar_.choice({parameters, none})}));
}

}  // namespace tokspur
