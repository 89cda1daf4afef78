#include "server/thinking.h"

#include <cstdint>

#include "server/history.h"

namespace tokspur {
namespace {

// A switch outranks what an effort or a budget implies. Within each rank, off wins.
class ThinkingReader {
 public:
  explicit ThinkingReader(const Field& body) {
    read_setting(body["think"]);      // Ollama
    read_setting(body["thinking"]);   // Anthropic, and LiteLLM for any provider
    read_setting(body["reasoning"]);  // Responses and OpenRouter
    read_setting(body["reasoning_effort"]);
    set_switch(body["enable_thinking"].flag());
    // DashScope's, llama.cpp's and vLLM's
    for (const char* name :
         {"thinking_budget", "thinking_budget_tokens", "thinking_token_budget"}) {
      read_budget(body[name]);
    }
    if (const std::optional<bool> included = body["include_reasoning"].flag()) {
      implied_ = implied_ || *included;
      thinking_.hidden = thinking_.hidden || !*included;
    }
  }

  void set_effort(const std::string& effort) {
    if (!effort.empty()) thinking_.effort = effort;
  }

  // They win over the body's own fields. Values of other kinds are for the template to judge.
  void read_template_arguments(const Field& arguments) {
    for (const char* name : {"thinking", "enable_thinking"}) {
      if (arguments[name].is_flag()) switch_ = arguments[name].flag();
    }
    const std::string effort = arguments["reasoning_effort"].text_start();
    if (is_among(effort, {"none", "minimal", "low", "medium", "high", "xhigh", "max"}))
      set_effort(effort);
  }

  ThinkingRequest result() const {
    ThinkingRequest thinking = thinking_;
    if (implied_ || !thinking.effort.empty()) thinking.on = true;
    if (thinking.effort == "none" || thinking.budget == size_t{0}) thinking.on = false;
    if (switch_) thinking.on = switch_;
    return thinking;
  }

 private:
  void set_switch(std::optional<bool> on) {
    if (on) switch_ = switch_.value_or(true) && *on;
  }

  // -1 is no limit.
  void read_budget(const Field& tokens) {
    if (const auto budget = tokens.integer(-1)) {
      thinking_.budget = *budget < 0 ? SIZE_MAX : static_cast<size_t>(*budget);
      implied_ = implied_ || *budget > 0;
    }
  }

  // True or false, the name of a mode or an effort, or an object with any of those and a budget.
  void read_setting(const Field& setting) {
    if (setting.is_flag()) return set_switch(setting.flag());
    if (is_among(setting.text_start(), {"enabled", "adaptive", "on"})) return set_switch(true);
    if (!setting.is_object()) return set_effort(read_effort(setting));
    if (const Field type = setting["type"]; type.given()) {
      // With between_tools, Claude's thinking is off but for notes on its progress.
      const std::string mode =
          type.one_of({"enabled", "adaptive", "auto", "disabled", "between_tools"});
      set_switch(mode != "disabled" && mode != "between_tools");
    }
    set_switch(setting["enabled"].flag());
    set_effort(read_effort(setting["effort"]));
    read_budget(setting["budget_tokens"]);
    read_budget(setting["max_tokens"]);
    thinking_.hidden = thinking_.hidden || setting["exclude"].flag().value_or(false);
  }

  ThinkingRequest thinking_;
  std::optional<bool> switch_;
  bool implied_ = false;
};

}  // namespace

std::string read_effort(const Field& effort) {
  const std::string name = effort.text().value_or("");
  if (is_among(name, {"", "default", "auto"})) return "";
  if (is_among(name, {"disable", "disabled", "off"})) return "none";
  return effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
}

ThinkingRequest read_thinking(const Field& body, const std::string& later_effort) {
  ThinkingReader reader(body);
  reader.set_effort(read_effort(body["output_config"]["effort"]));
  reader.set_effort(later_effort);
  reader.read_template_arguments(body["chat_template_kwargs"]);
  return reader.result();
}

ThinkingRequest read_messages_thinking(const Field& body, const std::string& later_effort) {
  ThinkingReader reader(body);
  reader.read_template_arguments(body["chat_template_kwargs"]);
  ThinkingRequest thinking = read_thinking(body, later_effort);
  thinking.on = reader.result().on.value_or(false);
  return thinking;
}

}  // namespace tokspur
