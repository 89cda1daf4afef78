#include "chat/request_variables.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "chat/turns.h"
#include "jinja/json.h"

namespace tokspur {
namespace {

bool is_effort(std::string_view name) {
  return name == "none" || std::find(kEfforts.begin(), kEfforts.end(), name) != kEfforts.end();
}

const std::string& nearest_effort(std::string_view wanted,
                                  const std::vector<std::string>& accepted) {
  const auto distance = [](std::string_view one, std::string_view other) {
    return std::abs(std::find(kEfforts.begin(), kEfforts.end(), one) -
                    std::find(kEfforts.begin(), kEfforts.end(), other));
  };
  const auto rank = [&](std::string_view effort) {
    return std::pair(distance(effort, wanted), -distance(effort, "medium"));
  };
  return *std::min_element(accepted.begin(), accepted.end(),
                           [&](auto& left, auto& right) { return rank(left) < rank(right); });
}

jinja::Value read_template_arguments(std::string_view json) {
  const auto parsed = jinja::try_parse_json(json.empty() ? "{}" : json, kOutsideMessages);
  if (!parsed || !parsed->is(jinja::Kind::mapping)) {
    throw RequestError("chat_template_kwargs", "the template arguments must be a JSON object");
  }
  for (const std::string_view name : {"messages", "tools", "add_generation_prompt"}) {
    if (parsed->mapping().find(name) != nullptr) {
      throw RequestError("chat_template_kwargs",
                         formatted("the template arguments cannot set '{}'", name));
    }
  }
  return *parsed;
}

}  // namespace

void set_request_variables(const Conversation& conversation,
                           const TemplateCapabilities& capabilities, jinja::Mapping& variables) {
  std::string_view effort = conversation.effort;
  if (!effort.empty() && !is_effort(effort)) {
    throw RequestError("reasoning_effort",
                       formatted("unknown reasoning effort '{}': use none, minimal, low, medium, "
                                 "high, xhigh or max",
                                 effort));
  }
  if (conversation.thinking) {
    variables.set("enable_thinking", jinja::Value::boolean(*conversation.thinking));
  }

  const jinja::Value arguments = read_template_arguments(conversation.template_arguments);
  for (const auto& [key, value] : arguments.mapping().entries()) {
    const bool sets_effort = key.view() == "reasoning_effort";
    if (value.is(jinja::Kind::none) && (sets_effort || key.view() == "enable_thinking")) continue;
    if (sets_effort && value.is(jinja::Kind::string) && is_effort(value.view())) {
      effort = value.view();
    } else {
      if (sets_effort) effort = {};  // a name of the template's own, which it will judge
      variables.set(key, value);
    }
  }

  if (effort == "none") {
    if (variables.find("enable_thinking") == nullptr) {
      variables.set("enable_thinking", jinja::Value::boolean(false));
    }
    effort = kEfforts.front();
  }
  if (!effort.empty() && !capabilities.efforts.empty()) {
    variables.set("reasoning_effort",
                  jinja::Value::string(nearest_effort(effort, capabilities.efforts)));
  }
  const jinja::Value* thinking = variables.find("enable_thinking");
  if (thinking != nullptr && variables.find(capabilities.thinking_variable) == nullptr) {
    variables.set(capabilities.thinking_variable, *thinking);
  }
}

}  // namespace tokspur
