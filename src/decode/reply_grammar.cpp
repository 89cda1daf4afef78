#include "decode/reply_grammar.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "chat/jinja/bounds.h"
#include "chat/jinja/json.h"
#include "chat/reply_text.h"
#include "decode/grammar/call_terms.h"
#include "decode/grammar/json_terms.h"

namespace tokspur {
namespace {

constexpr size_t kLargestSchemaBytes = size_t{1} << 20;

void check_schema_size(std::string_view json) {
  if (json.size() <= kLargestSchemaBytes) return;
  throw RequestError("", formatted("it is larger than {}", formatted_bytes(kLargestSchemaBytes)));
}

Term output_term(Grammar& grammar, std::string_view json) try {
  check_schema_size(json);
  const jinja::Value schema = jinja::parse_json(json);
  if (!schema.is(jinja::Kind::mapping) && !schema.is(jinja::Kind::boolean)) {
    throw Error("it is not a JSON object");
  }
  const Term term = JsonTerms(grammar, schema, {}).value({&schema}, 0);
  if (term != Term::nothing) return term;
  throw Error(formatted("no value nested at most {} deep meets it", JsonTerms::kDeepest));
} catch (const Error& error) {
  throw RequestError("response_format",
                     formatted("the output schema cannot be used: {}", error.what()));
}

// A call that the model did not choose to make gets its schema too, where that can be used.
Term tail_term(CallTerms& calls, const Tool& tool, ToolChoice choice) {
  if (!tool.strict && choice != ToolChoice::required) return calls.loose_tail();
  try {
    check_schema_size(tool.definition);
    return calls.strict_tail(tool);
  } catch (const RequestError& error) {
    if (!tool.strict) return calls.loose_tail();
    throw RequestError("tools", formatted("the schema of the strict tool {} cannot be used: {}",
                                          tool.name, error.what()));
  }
}

}  // namespace

std::vector<Tool> callable_tools(std::span<const Tool> tools, const ReplyDemands& demands) {
  const std::vector<std::string>& allowed = demands.allowed_tools;
  for (const std::string& name : allowed) {
    if (std::none_of(tools.begin(), tools.end(), [&](auto& tool) { return tool.name == name; })) {
      throw RequestError("tool_choice",
                         formatted("tool_choice names {}, which is not among the tools", name));
    }
  }
  if (demands.tool_choice == ToolChoice::required && tools.empty()) {
    throw RequestError("tool_choice", "tool_choice requires a call, but there are no tools");
  }
  std::vector<Tool> callable;
  if (demands.tool_choice == ToolChoice::none) return callable;
  std::copy_if(tools.begin(), tools.end(), std::back_inserter(callable), [&](const Tool& tool) {
    return allowed.empty() || std::count(allowed.begin(), allowed.end(), tool.name) > 0;
  });
  return callable;
}

ReplyGrammar::ReplyGrammar(const ReplySyntax& syntax, std::span<const Tool> callable,
                           const ReplyDemands& demands, const Admission& admit)
    : grammar(admit) {
  CallTerms calls(grammar, syntax);
  std::vector<Term> bodies;
  for (const Tool& tool : callable) {
    if (tails.contains(tool.name)) continue;  // the parser goes by the first
    tails[tool.name] = tail_term(calls, tool, demands.tool_choice);
    bodies.push_back(grammar.sequence({calls.head(tool), tails[tool.name]}));
  }
  const Term body = grammar.choice(bodies);
  call = grammar.sequence({calls.opening(), body});

  const Term close = grammar.text(marked_tag(kThinkClose, syntax.think_close));
  const Term rest_of_thought =
      grammar.sequence({grammar.unless(grammar.anything(), grammar.containing(close)), close});
  const bool required = demands.tool_choice == ToolChoice::required;
  if (!required && demands.output_schema.empty()) {
    if (demands.tool_choice == ToolChoice::none) {
      reply = grammar.unless(grammar.anything(), grammar.containing(calls.opening()));
    } else if (std::any_of(callable.begin(), callable.end(), [](auto& t) { return t.strict; })) {
      thought = rest_of_thought;  // a call drafted there was not held to its schema
    }
    return;
  }

  const Term newline = grammar.text("\n");
  Term answer =
      syntax.dialect == CallDialect::llama
          ? grammar.choice({call, grammar.sequence({grammar.text("{"), grammar.after(body, "{")})})
          : grammar.sequence({call, grammar.repeat(grammar.sequence({newline, call}))});
  if (!required) {
    answer = grammar.choice({answer, output_term(grammar, demands.output_schema)});
  } else if (answer == Term::nothing) {
    throw RequestError("tools", "this model cannot write a tool's name with <, > or a line break");
  }
  Term thinking = grammar.sequence({rest_of_thought, grammar.repeat(newline, 0, 2)});
  if (syntax.start == ReplyStart::may_reason) {
    const Term open = grammar.text(marked_tag(kThinkOpen, syntax.think_open));
    thinking = grammar.optional(grammar.sequence({open, thinking}));
  }
  reply = syntax.start == ReplyStart::text ? answer : grammar.sequence({thinking, answer});
}

}  // namespace tokspur
