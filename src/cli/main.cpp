// The command line.
#include <cstdio>
#include <cstring>
#include <span>

#include "backend/backend.h"
#include "base/log.h"
#include "base/standard_streams.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/parsing/flags.h"
#include "cli/parsing/settings.h"
#include "cli/parsing/suggestion.h"
#include "cli/self_description.h"
#include "daemon/daemon.h"
#include "launch/agents.h"

namespace tokspur {
namespace {

constexpr int kMistakeStatus = 2;

// A sentence to follow a complaint about `typed`, which is a flag or one of `words`; or nothing.
std::string suggestion_for(const std::string& typed, const CLI::App& command,
                           std::vector<std::string> words) {
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
  }
  const std::optional<std::string> near = nearest_word(typed.substr(0, typed.find('=')), words);
  return near ? "\nDid you mean " + *near + "?" : "";
}

// For the words that no command or flag has taken.
std::string suggestions(const CLI::App& app) {
  std::string text;
  for (const CLI::App* command : app.get_subcommands()) {
    for (const std::string& word : command->remaining()) text += suggestion_for(word, *command, {});
  }
  if (!app.get_subcommands().empty() || app.remaining().empty()) return text;
  const std::string typed = app.remaining().front();
  // What Ollama and others call them.
  const std::map<std::string, std::string> others = {{"list", "models"}, {"ls", "models"},
                                                     {"ps", "status"},   {"load", "use"},
                                                     {"remove", "rm"},   {"help", "--help"}};
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  return suggestion_for(others.contains(typed) ? others.at(typed) : typed, app, names);
}

void add_run_options(CLI::App& command, RunOptions& options) {
  command.add_option("prompt", options.words, "Piped input is added to it. With neither, a chat");
  command
      .add_option("--image", options.images, "A PNG, JPEG, WebP or GIF file to show. Repeatable")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--max-tokens", options.max_tokens, "Default: until the context is full")
      ->check(within(1, UINT32_MAX));
  command.add_option("--seed", options.seed, "Default: a random one");
}

std::string agent_names() {
  std::string names;
  for (const Agent& agent : known_agents()) names.append(names.empty() ? "" : "|") += agent.name;
  return names;
}

// Our flags stand before the agent's name, and all that follows it is the agent's.
void add_launch_options(CLI::App& command, LaunchOptions& options) {
  const std::string usage =
      "tokspur launch [OPTIONS] " + agent_names() + " [THE AGENT'S ARGUMENTS]";
  command.prefix_command()->footer(usage);
  command.callback([&command, &options, usage] {
    std::vector<std::string> words = command.remaining();
    if (!words.empty() && words[0] == "--") words.erase(words.begin());
    if (words.empty()) throw CLI::ValidationError("name an agent: " + usage);
    std::vector<std::string> names;
    for (const Agent& agent : known_agents()) {
      if (names.emplace_back(agent.name) == words[0]) options.agent = &agent;
    }
    if (options.agent == nullptr) {
      throw CLI::ValidationError("'" + words[0] + "' is neither an option nor an agent: " + usage +
                                 suggestion_for(words[0], command, names));
    }
    const bool separated = words.size() > 1 && words[1] == "--";
    options.arguments.assign(words.begin() + (separated ? 2 : 1), words.end());
  });
}

void add_bench_options(CLI::App& command, BenchOptions& options) {
  const auto add_sizes = [&](const char* flag, std::vector<uint32_t>& sizes, uint32_t highest,
                             const char* help) {
    command.add_option(flag, sizes, help)
        ->delimiter(',')
        ->capture_default_str()
        ->check(within(0, highest));
  };
  add_sizes("--prefill", options.prefill, UINT32_MAX, "Tokens to read; 0 for none");
  add_sizes("--decode", options.decode, UINT32_MAX, "Tokens to generate; 0 for none");
  add_sizes("--verify", options.verify, kMaxDecodeRows, "Rows to verify in one pass; 0 for none");
  add_sizes("--propose", options.propose, kMaxDecodeRows,
            "Tokens for the model's MTP head to draft");
  add_sizes("--depth", options.depths, UINT32_MAX, "Tokens already in the context");
  command.add_flag("--quick-depth", options.quick_depth,
                   "Fill the context with copies of its first tokens' keys and values");
  command.add_flag("--profile", options.profile, "Also time each GPU kernel, for a bug report");
  command.add_option("--repeats", options.repeats, "Timings of each")
      ->capture_default_str()
      ->check(within(1, 1000));
  command.add_flag("--json", options.json, "Print JSON in place of the table");
}

void add_perplexity_options(CLI::App& bench, PerplexityOptions& options) {
  CLI::Option* file =
      bench.add_option("--perplexity", options.file, "Score this text, in place of the timings")
          ->type_name("FILE");
  for (const char* timing :
       {"--prefill", "--decode", "--verify", "--propose", "--depth", "--repeats", "--profile"}) {
    file->excludes(timing);
  }
  bench.add_option("--window", options.window, "Tokens read at a time; the second half is scored")
      ->capture_default_str()
      ->check(within(6, UINT32_MAX))
      ->needs(file);
}

CommandDescription describe(const CLI::App& command) {
  CommandDescription description = {command.get_name(), command.get_description()};
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty()) continue;  // it is hidden
    OptionDescription& next = description.options.emplace_back();
    for (const std::string& name : option->get_snames()) next.flags.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) next.flags.push_back("--" + name);
    if (option->get_items_expected_max() > 0) next.value = option->get_type_name();
    next.help = option->get_description();
  }
  if (command.get_prefix_command()) {
    description.options.push_back({{}, agent_names(), "The agent, and then its own arguments"});
  }
  return description;
}

// Completions for `shell` or, without one, the manual page.
int describe_command_line(const CLI::App& app, std::string_view shell) {
  std::vector<CommandDescription> commands;
  for (const CLI::App* command : app.get_subcommands(nullptr))
    commands.push_back(describe(*command));
  const std::string text = shell.empty() ? manual_page(describe(app), TOKSPUR_VERSION, commands)
                                         : completion_script(shell, commands);
  std::fputs(text.c_str(), stdout);
  return 0;
}

// Any user can list a process's arguments, which the system reads from this memory.
void blank_out_key(std::span<char*> arguments) {
  constexpr std::string_view kJoined = "--api-key=";
  std::string_view before;
  for (char* word : arguments) {
    char* key = before == "--api-key" ? word : nullptr;
    if (std::string_view(word).starts_with(kJoined)) key = word + kJoined.size();
    if (key != nullptr) std::memset(key, '*', std::strlen(key));
    before = word;
  }
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "tokspur " TOKSPUR_VERSION);
    app_.require_subcommand(0, 1);
    app_.option_defaults()->take_last();
    add_serving_commands();
    add_storage_commands();
    add_other_commands();
  }

  int run(std::span<char*> arguments) {
    try {
      app_.parse(static_cast<int>(arguments.size()), arguments.data());
    } catch (const CLI::ExtrasError& error) {
      app_.exit(CLI::ParseError(error.what() + suggestions(app_), kMistakeStatus));
      return kMistakeStatus;
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kMistakeStatus;
    }
    blank_out_key(arguments);
    if (!app_.get_subcommands().empty()) return actions_.at(app_.get_subcommands().front())();
    std::fputs(app_.help().c_str(), stderr);
    return kMistakeStatus;
  }

 private:
  CLI::App& add_plain_command(const char* name, const char* help, std::function<int()> action) {
    CLI::App* command = app_.add_subcommand(name, help);
    actions_[command] = std::move(action);
    return *command;
  }

  void add_config_option(CLI::App& command) {
    command
        .add_option(
            "--config", config_,
            "The file of settings. Default: TOKSPUR_CONFIG, or ~/.config/tokspur/config.toml")
        ->type_name("FILE");
  }

  // One that follows the variables and the config file.
  CLI::App& add_command(const char* name, const char* help, const std::function<int()>& action) {
    CLI::App& command = add_plain_command(name, help, [this, action] {
      read_settings();
      return action();
    });
    add_config_option(command);
    return command;
  }

  void read_settings() {
    flags_ = apply_settings(*app_.get_subcommands().front(), ConfigFile(config_));
    model_.context_is_for_any_model = flags_.remembered.contains("--context");
    if (!config_.empty()) flags_.given["--config"] = config_;
  }

  // A mistake in the settings must not keep a server alive.
  int stop() {
    try {
      read_settings();
    } catch (const SettingError& error) {
      log_line(error.what());
      for (const char* flag : {"--host", "--port"}) {
        if (app_.get_subcommands().front()->count(flag) > 0) flags_.given[flag] = "";
      }
    }
    return stop_command(server_, flags_);
  }

  void add_serving_commands() {
    CLI::App& serve = add_command("serve", "Serve the APIs, in the foreground", [this] {
      return serve_command(model_, {server_, background_, apply_flags});
    });
    CLI::App& launch = add_command(
        "launch", "Start a coding agent, and a background server if none is running", [this] {
          return launch_agent(
              {launch_.agent, launch_.arguments, model_, server_, idle_exit_, flags_});
        });
    CLI::App& run = add_command("run", "Print one answer, or chat in the terminal",
                                [this] { return run_command(model_, run_, flags_); });
    CLI::App& status = add_command("status", "Show the running server's model, memory and requests",
                                   [this] { return status_command(server_, flags_, json_); });
    CLI::App& use =
        add_command("use", "Switch the server to a model, or start it in the background", [this] {
          if (model_.model.empty()) throw SettingError("name a model: tokspur use MODEL");
          return use_command(model_, server_, flags_, idle_exit_);
        });
    CLI::App& stop =
        add_plain_command("stop", "End the running server", [this] { return this->stop(); });
    add_config_option(stop);

    for (CLI::App* command : {&serve, &use}) add_model_name(*command, model_, "model,-m,--model");
    for (CLI::App* command : {&launch, &run}) add_model_name(*command, model_);
    for (CLI::App* command : {&serve, &launch, &run, &use}) {
      add_load_options(*command, model_);
      add_reply_options(*command, model_);
    }
    for (CLI::App* command : {&serve, &launch, &use}) add_serve_options(*command, server_, model_);
    for (CLI::App* command : {&launch, &use}) add_idle_exit(*command, idle_exit_);
    for (CLI::App* command : {&status, &stop}) add_address_options(*command, server_);
    serve.add_flag(kBackgroundFlag, background_)->group("");
    status.add_flag("--json", json_, "Print JSON");
    add_launch_options(launch, launch_);
    add_run_options(run, run_);
  }

  void add_storage_commands() {
    CLI::App& pull = add_command("pull", "Download or update a model, and print its path",
                                 [this] { return pull_command(model_, force_); });
    pull.add_option("model,-m,--model", model_.model,
                    "OWNER/REPO or OWNER/REPO:QUANT. Default: one that suits this machine");
    pull.add_flag("--force", force_, "Even if it is unsupported, or does not fit");
    CLI::App& models = add_command("models", "List the models here, and which one to take",
                                   [this] { return models_command(model_, words_, json_); });
    models.add_option("folders", words_, "To search beside the usual places");
    for (CLI::App* command : {&pull, &models}) add_fit_options(*command, model_);

    add_plain_command("rm", "Remove downloaded models", [this] { return remove_command(words_); })
        .add_option("models", words_, "OWNER/REPO, or OWNER/REPO:QUANT for one of its files")
        ->required();
    CLI::App& cache = add_command(
        "cache", "Show what is on disk, or clear the saved conversations",
        [this] { return clear_ ? clear_cache_command(model_) : cache_command(model_, json_); });
    add_choice(cache, "action", clear_, {{"show", false}, {"clear", true}}, "Default: show");
    add_cache_folder(cache, model_);
    for (CLI::App* command : {&models, &cache})
      command->add_flag("--json", json_, "Print JSON in place of the table");

    CLI::App& config = add_plain_command(
        "config", "Show the config file, making it if need be, or change a setting",
        [this] { return config_command(ConfigFile(config_), words_); });
    config
        .add_option("setting", words_,
                    "NAME prints it, NAME VALUE sets it, and an empty VALUE unsets it")
        ->expected(0, 2)
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    add_config_option(config);
  }

  void add_other_commands() {
    CLI::App& bench = add_command("bench", "Measure speed against this machine's limits", [this] {
      return app_.get_subcommands().front()->count("--perplexity") > 0
                 ? perplexity_command(model_, perplexity_, bench_.json)
                 : bench_command(model_, bench_, TOKSPUR_VERSION);
    });
    add_model_name(bench, model_);
    add_load_options(bench, model_);
    add_bench_options(bench, bench_);
    add_perplexity_options(bench, perplexity_);
    add_plain_command("doctor", "Check each kernel here, and say what is active",
                      [] { return doctor_command(TOKSPUR_VERSION); });

    const auto describe_all = [this] { return describe_command_line(app_, shell_); };
    CLI::App& completions =
        add_plain_command("completions", "Print completions for a shell", describe_all);
    add_choice(completions, "shell", shell_, {{"bash", "bash"}, {"zsh", "zsh"}, {"fish", "fish"}},
               "The shell");
    completions.get_option("shell")->required();
    add_plain_command("manual", "Print the manual page, in roff", describe_all);
  }

  CLI::App app_{"Serves a language model to the coding agents on this machine.", "tokspur"};
  std::map<const CLI::App*, std::function<int()>> actions_;
  std::string config_;
  ChosenFlags flags_;
  ModelOptions model_;
  ServerOptions server_;
  std::optional<uint32_t> idle_exit_;
  RunOptions run_;
  LaunchOptions launch_;
  BenchOptions bench_;
  PerplexityOptions perplexity_;
  std::vector<std::string> words_;
  std::string shell_;
  bool background_ = false;
  bool force_ = false;
  bool clear_ = false;
  bool json_ = false;
};

}  // namespace
}  // namespace tokspur

int main(int count, char** arguments) {
  tokspur::reserve_standard_streams();
  tokspur::keep_heap_small();
  try {
    return tokspur::CommandLine().run({arguments, static_cast<size_t>(count)});
  } catch (const std::exception& error) {
    tokspur::print_fatal_error(error.what());
    return tokspur::error_is<tokspur::SettingError>(error) ? tokspur::kMistakeStatus : 1;
  }
}
