#include "launch/user_settings.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "base/format.h"
#include "base/system.h"
#include "server/json.h"

namespace tokspur {
namespace {

#ifdef __APPLE__
constexpr std::string_view kQwenSystemFolder = "/Library/Application Support/QwenCode";
#else
constexpr std::string_view kQwenSystemFolder = "/etc/qwen-code";
#endif

std::string settings_file_text(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file || std::filesystem::is_directory(path))
    throw FileError(path.string(), "cannot be read, so its settings cannot be kept");
  return {std::istreambuf_iterator<char>(file), {}};
}

// `text` may have comments. `source` names it in an error.
Json parse_settings(const std::string& text, const std::string& source) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) return Json::object();
  Json settings = Json::parse(text, nullptr, false, true);
  if (!settings.is_object())
    throw Error(formatted("{} is not a JSON object, so its settings cannot be kept", source));
  return settings;
}

// Ours win, except that the tools which either side denies stay denied.
void merge_under(Json theirs, std::string& our_text) {
  Json ours = Json::parse(our_text);
  const Json::json_pointer denied("/permissions/deny");
  if (theirs.contains(denied) && theirs[denied].is_array()) {
    for (const Json& rule : theirs[denied]) ours[denied].push_back(rule);
  }
  theirs.merge_patch(ours);
  our_text = theirs.dump();
}

// Takes each `--settings` out of the arguments. As in Claude Code, the last one counts.
void keep_claude_settings(const Agent& agent, std::vector<std::string>& arguments,
                          AgentSetup& setup) {
  constexpr std::string_view kJoined = "--settings=";
  std::optional<std::string> given;
  for (auto word = arguments.begin(); word != arguments.end() && *word != "--";) {
    if (word->starts_with(kJoined)) {
      given = word->substr(kJoined.size());
      word = arguments.erase(word);
    } else if (*word == "--settings" && word + 1 != arguments.end()) {
      given = word[1];
      word = arguments.erase(word, word + 2);
    } else {
      ++word;
    }
  }
  if (!given) return;
  const size_t start = given->find_first_not_of(" \t\r\n");
  Json theirs = start == std::string::npos || (*given)[start] == '{'
                    ? parse_settings(*given, "the value of --settings")
                    : parse_settings(settings_file_text(with_home_expanded(*given)), *given);
  if (theirs["env"].is_object()) {
    for (const auto& variable : theirs["env"].items()) {
      if (is_hidden(agent, variable.key())) variable.value() = "";
    }
  }
  merge_under(std::move(theirs), setup.files["settings.json"]);
}

// Codex lets its .env file beat the environment, and has no setting that bypasses a proxy.
void refuse_codex_proxy(const Environment& user, const std::string& host) {
  std::filesystem::path folder = variable_of(user, "CODEX_HOME");
  if (folder.empty()) folder = std::filesystem::path(variable_of(user, "HOME")) / ".codex";
  Environment variables = user;
  bool drops_host = false;
  std::ifstream file(folder / ".env");
  for (std::string line; std::getline(file, line);) {
    line.resize(std::min(line.size(), line.find(" #")));
    std::replace_if(
        line.begin(), line.end(),
        [](char letter) { return std::string_view("=,\"'{}").find(letter) != std::string::npos; },
        ' ');
    std::istringstream stream(line);
    std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
    if (!words.empty() && words[0] == "export") words.erase(words.begin());
    if (words.empty()) continue;
    variables[words[0]] = words.size() > 1 ? words[1] : "";
    const auto keeps_host = [&](const std::string& word) {
      return word == host || word == "*" || word.ends_with("no_proxy") ||
             word.ends_with("NO_PROXY");
    };
    if (words[0] == "no_proxy" || words[0] == "NO_PROXY")
      drops_host |= std::none_of(words.begin() + 1, words.end(), keeps_host);
  }
  for (const char* name : {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"}) {
    if (!drops_host || variable_of(variables, name).empty()) continue;
    throw FileError((folder / ".env").string(),
                    formatted("its NO_PROXY lacks {}, so Codex would send your prompts through {}. "
                              "Add {} to it",
                              host, name, host));
  }
}

void keep_opencode_settings(const Environment& user, AgentSetup& setup) {
  const std::string name = "OPENCODE_CONFIG_CONTENT";
  merge_under(parse_settings(variable_of(user, name), name), setup.environment[name]);
}

// Our file stands in for the administrator's, beside which Qwen Code would find their defaults.
void keep_qwen_settings(const Environment& user, AgentSetup& setup) {
  std::filesystem::path path = variable_of(user, "QWEN_CODE_SYSTEM_SETTINGS_PATH");
  if (path.empty()) path = std::filesystem::path(kQwenSystemFolder) / "settings.json";
  setup.environment.emplace("QWEN_CODE_SYSTEM_DEFAULTS_PATH",
                            (path.parent_path() / "system-defaults.json").string());
  if (!std::filesystem::exists(path)) return;
  Json theirs = parse_settings(settings_file_text(path), path.string());
  theirs.erase("modelProviders");
  merge_under(std::move(theirs), setup.files["settings.json"]);
}

bool fits_pattern(std::string_view name, std::string_view pattern) {
  return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                : name == pattern;
}

// The flag that an argument is, or the key that it assigns to, as in `--config=KEY=VALUE`.
std::string_view name_set_by(std::string_view word) {
  for (const std::string_view flag : {"--config=", "--set-env=", "-c=", "-c"}) {
    if (word.starts_with(flag)) word.remove_prefix(flag.size());
  }
  const size_t sign = word.find('=');
  if (sign == std::string_view::npos && !word.starts_with('-')) return "";
  word = word.substr(0, sign);
  while (word.starts_with(' ')) word.remove_prefix(1);
  while (word.ends_with(' ')) word.remove_suffix(1);
  return word;
}

}  // namespace

bool is_hidden(const Agent& agent, std::string_view name) {
  return std::any_of(agent.hidden.begin(), agent.hidden.end(),
                     [&](std::string_view pattern) { return fits_pattern(name, pattern); });
}

void refuse_other_routes(const Agent& agent, const std::vector<std::string>& arguments) {
  for (const std::string& word : arguments) {
    if (word == "--") return;
    const std::string_view name = name_set_by(word);
    for (const std::string_view pattern : agent.refused) {
      if (!fits_pattern(name, pattern)) continue;
      throw Error(formatted(
          "with {}, {} could send your prompts elsewhere. Leave it out, or run `{}` by itself",
          name, agent.title, agent.name));
    }
  }
}

void add_user_settings(const Agent& agent, const std::string& server_host,
                       std::vector<std::string> arguments, const Environment& environment,
                       AgentSetup& setup) {
  if (agent.name == "claude") keep_claude_settings(agent, arguments, setup);
  if (agent.name == "codex") refuse_codex_proxy(environment, server_host);
  if (agent.name == "opencode") keep_opencode_settings(environment, setup);
  if (agent.name == "qwen") keep_qwen_settings(environment, setup);
  setup.arguments.insert(setup.arguments.end(), arguments.begin(), arguments.end());
}

}  // namespace tokspur
