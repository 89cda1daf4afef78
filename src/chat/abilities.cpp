#include "chat/abilities.h"

#include <set>

#include "chat/jinja/bounds.h"
#include "chat/request_variables.h"
#include "chat/turns.h"

namespace tokspur {
namespace {

// Whether `text` has all the words, in this order.
bool has_in_order(std::string_view text, std::initializer_list<std::string_view> words) {
  size_t at = 0;
  for (const std::string_view word : words) {
    at = text.find(word, at);
    if (at == std::string_view::npos) return false;
    at += word.size();
  }
  return true;
}

class Prober {
 public:
  Prober(const jinja::Template& source, const jinja::Mapping& variables)
      : source_(source), variables_(variables) {}

  Abilities run() const {
    Abilities found;
    const std::string plain = render({question_}, variables_);
    found.closes_thinking_by_default = has_in_order(plain, {"@question", kThinkClose});
    found.system = places(Role::system);
    found.developer = places(Role::developer);
    found.repeated_roles = has_in_order(attempt({question_, sequel_}), {"@question", "@sequel"});
    probe_tools(found);
    found.efforts = efforts();
    return found;
  }

 private:
  std::string render(const std::vector<Message>& messages, jinja::Mapping variables) const {
    variables.set("messages", messages_value(read_turns(messages)));
    variables.set("add_generation_prompt", jinja::Value::boolean(true));
    return std::string(source_.render(variables).view());
  }

  // Empty if the template refuses.
  std::string attempt(const std::vector<Message>& messages, const jinja::Mapping& variables) const {
    try {
      return render(messages, variables);
    } catch (const jinja::TemplateError&) {
      return {};
    }
  }

  std::string attempt(const std::vector<Message>& messages) const {
    return attempt(messages, variables_);
  }

  Abilities::Places places(Role role) const {
    const Message rule{.role = role, .text = "@rule"};
    const Message note{.role = role, .text = "@note"};
    const Message answer{.role = Role::assistant, .text = "@answer"};
    return {.first = has_in_order(attempt({rule, question_}), {"@rule"}),
            .second = has_in_order(attempt({rule, note, question_}), {"@rule", "@note"}),
            .later = has_in_order(attempt({question_, note}), {"@question", "@note"}) &&
                     has_in_order(attempt({question_, answer, note, sequel_}),
                                  {"@answer", "@note", "@sequel"})};
  }

  void probe_tools(Abilities& found) const {
    // The ids have the nine characters that some templates insist on.
    const ToolCall first{"callfirst", "probe_first", R"({"key": "@value"})"};
    const ToolCall second{"callother", "probe_second", "{}"};
    const Message call{.role = Role::assistant, .calls = {first}};
    const Message calls{.role = Role::assistant, .calls = {first, second}};
    const Message result{.role = Role::tool, .text = "@result", .call_id = first.id};
    const Tool tool = make_tool(first.name, "@purpose", R"({"type": "object", "properties": {
        "key": {"type": "string", "description": "A key."}}, "required": ["key"]})");
    jinja::Mapping with_tools = variables_;
    with_tools.set("tools", jinja::Value::sequence(read_tools({tool})));

    const std::string used = attempt({question_, call, result}, with_tools);
    found.results = has_in_order(used, {"@result"});
    found.result_ids = has_in_order(used, {first.id, first.id});
    found.parallel_calls =
        has_in_order(attempt({question_, calls, result}, with_tools), {"@value", second.name});
    found.opening_call = has_in_order(attempt({call, result, question_}, with_tools), {"@value"});
    if (!has_in_order(used, {"@purpose"}) || !found.results) return;

    // The call itself, without the instructions and their examples.
    const size_t result_at = used.find("@result");
    const size_t call_at = used.rfind("@question", result_at);
    if (call_at == std::string::npos) return;
    const std::string written = used.substr(call_at, result_at - call_at);
    if (has_in_order(written, {kCallOpen, "<function=probe_first>", "<parameter=key>", "@value"})) {
      found.dialect = CallDialect::xml;
    } else if (has_in_order(written, {kCallOpen, "{", "\"name\"", "\"probe_first\""})) {
      found.dialect = CallDialect::json;
    } else if (has_in_order(written, {"{", "\"name\"", "\"probe_first\"", "\"parameters\""})) {
      found.dialect = CallDialect::llama;
    }
  }

  std::vector<std::string> efforts() const {
    std::vector<std::string> accepted;
    std::set<std::string> outcomes;
    for (const std::string_view effort : kEfforts) {
      jinja::Mapping variables = variables_;
      variables.set("enable_thinking", jinja::Value::boolean(true));
      variables.set("reasoning_effort", jinja::Value::string(effort));
      const std::string text = attempt({question_}, variables);
      if (!text.empty()) accepted.emplace_back(effort);
      outcomes.insert(text);
    }
    if (outcomes.size() == 1) accepted.clear();
    return accepted;
  }

  const jinja::Template& source_;
  const jinja::Mapping& variables_;
  const Message question_{.text = "@question"};
  const Message sequel_{.text = "@sequel"};
};

}  // namespace

Abilities probe_abilities(const jinja::Template& source, const jinja::Mapping& variables) {
  return Prober(source, variables).run();
}

}  // namespace tokspur
