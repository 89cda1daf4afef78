#include "cli/agent_setup.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "api/json.h"
#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

using Marks = std::map<std::string, std::string, std::less<>>;

#ifdef __APPLE__
constexpr std::string_view kQwenSystemFolder = "/Library/Application Support/QwenCode";
#else
constexpr std::string_view kQwenSystemFolder = "/etc/qwen-code";
#endif

Marks marks_for(const AgentServer& server, const std::filesystem::path& folder) {
  const uint32_t output = std::clamp(server.context / 4, 1U, 16384U);
  const Marks plain = {{"url", server.url},
                       // Without a key, an agent would ask for a login or send the user's own.
                       {"key", server.key.empty() ? "tokspur-needs-no-key" : server.key},
                       {"model", server.model},
                       {"context", std::to_string(server.context)},
                       {"output", std::to_string(output)},
                       {"input", std::to_string(server.context - output)},
                       {"folder", folder.string()}};
  Marks marks = plain;
  for (const auto& [name, value] : plain) {
    const std::string quoted = JsonText(value).text();
    marks["json " + name] = quoted.substr(1, quoted.size() - 2);
  }
  return marks;
}

// In one pass, so that a mark's spelling inside a value stays text.
std::string with_marks_filled(std::string_view pattern, const Marks& marks) {
  std::string text;
  for (size_t open = 0; (open = pattern.find('<')) != std::string_view::npos;) {
    const size_t close = pattern.find('>', open);
    const auto mark = marks.find(pattern.substr(open + 1, close - open - 1));
    TOKSPUR_ASSERT(mark != marks.end());
    text.append(pattern.substr(0, open)).append(mark->second);
    pattern.remove_prefix(close + 1);
  }
  return text.append(pattern);
}

std::string variable_of(const Environment& environment, const std::string& name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

// Prompts must not take a detour through the user's proxy. Programs differ in the name they read.
std::string hosts_without_proxy(const Environment& environment, const std::string& url) {
  std::string hosts;
  for (const char* name : {"no_proxy", "NO_PROXY"}) {
    const std::string listed = variable_of(environment, name);
    if (listed == "*") return "*";
    if (!listed.empty() && hosts != listed + ",") hosts += listed + ",";
  }
  const size_t start = url.find_first_not_of("/[", url.find('/'));
  return hosts + url.substr(start, url.find_last_not_of(":]", url.rfind(':')) + 1 - start);
}

// `theirs` may have comments. `source` names it in an error.
std::string merged_over(const std::string& theirs, const std::string& ours,
                        const std::string& source) {
  if (theirs.find_first_not_of(" \t\r\n") == std::string::npos) return ours;
  auto settings = nlohmann::ordered_json::parse(theirs, nullptr, false, true);
  if (!settings.is_object())
    throw Error(formatted("{} is not a JSON object, so its settings cannot be kept", source));
  settings.merge_patch(nlohmann::ordered_json::parse(ours));
  return settings.dump();
}

void keep_opencode_settings(const Environment& user, AgentSetup& setup) {
  const std::string name = "OPENCODE_CONFIG_CONTENT";
  setup.environment[name] = merged_over(variable_of(user, name), setup.environment[name], name);
}

// Our file stands in for the administrator's, beside which Qwen Code would find their defaults.
void keep_qwen_settings(const Environment& user, AgentSetup& setup) {
  std::filesystem::path path = variable_of(user, "QWEN_CODE_SYSTEM_SETTINGS_PATH");
  if (path.empty()) path = std::filesystem::path(kQwenSystemFolder) / "settings.json";
  setup.environment.emplace("QWEN_CODE_SYSTEM_DEFAULTS_PATH",
                            (path.parent_path() / "system-defaults.json").string());
  if (!std::filesystem::exists(path)) return;
  std::ifstream file(path);
  if (!file) throw FileError(path.string(), "cannot be read, so its settings cannot be kept");
  std::string& ours = setup.files["settings.json"];
  ours = merged_over({std::istreambuf_iterator<char>(file), {}}, ours, path.string());
}

}  // namespace

AgentSetup set_up_agent(const Agent& agent, const AgentServer& server,
                        const std::filesystem::path& folder,
                        const std::vector<std::string>& user_arguments,
                        const Environment& user_environment) {
  Marks marks = marks_for(server, folder);
  const std::string direct = hosts_without_proxy(user_environment, server.url);
  Environment ours = {{"no_proxy", direct}, {"NO_PROXY", direct}};
  for (const auto& [name, value] : agent.variables) {
    ours.emplace(name, with_marks_filled(value, marks));
  }

  AgentSetup setup = {.environment = user_environment};
  JsonText::Members variables;
  for (const auto& [name, value] : ours) {
    setup.environment[name] = value;
    variables.emplace_back(name, value);
  }
  for (const std::string_view name : agent.hidden) {
    setup.environment.erase(std::string(name));
    variables.emplace_back(name, "");
  }
  marks["variables"] = JsonText::object(variables).text();
  for (const auto& [name, text] : agent.files) {
    setup.files.emplace(name, with_marks_filled(text, marks));
  }
  for (const std::string_view argument : agent.arguments) {
    setup.arguments.push_back(with_marks_filled(argument, marks));
  }
  setup.arguments.insert(setup.arguments.end(), user_arguments.begin(), user_arguments.end());

  if (agent.name == "opencode") keep_opencode_settings(user_environment, setup);
  if (agent.name == "qwen") keep_qwen_settings(user_environment, setup);
  return setup;
}

}  // namespace tokspur
