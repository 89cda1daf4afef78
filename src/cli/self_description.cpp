#include "cli/self_description.h"

#include <algorithm>

#include "base/format.h"

namespace tokspur {
namespace {

std::string joined_words(const std::vector<std::string>& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) text.append(text.empty() ? "" : separator) += word;
  return text;
}

// Each of `special` gets `escape` before it.
std::string escaped_with(std::string_view text, std::string_view special, std::string_view escape) {
  std::string out;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) out += escape;
    out += letter;
  }
  return out;
}

// Between single quotes, for any of the shells.
std::string single_quoted(std::string_view text) {
  std::string out = "'";
  for (const char letter : text) out += letter == '\'' ? "'\\''" : std::string(1, letter);
  return out + "'";
}

// Separated by spaces, and empty if the value is not one of a few words.
std::string choices_of(const OptionDescription& option) {
  std::string words = option.value.find('|') != std::string::npos ? option.value : "";
  std::replace(words.begin(), words.end(), '|', ' ');
  return words;
}

// Written for macOS's bash 3.2. Where it offers nothing, bash offers files.
std::string bash_script(const std::vector<CommandDescription>& commands) {
  std::string names;
  std::string cases;
  for (const CommandDescription& command : commands) {
    names += command.name + " ";
    std::string flags;
    std::string operands;
    for (const OptionDescription& option : command.options) {
      (option.flags.empty() ? operands : flags) +=
          (option.flags.empty() ? choices_of(option) : joined_words(option.flags, " ")) + " ";
      if (option.flags.empty() || option.value.empty()) continue;
      cases += formatted("    {0}:{1}) words='{2}' ;;\n", command.name,
                         joined_words(option.flags, "|" + command.name + ":"), choices_of(option));
    }
    cases += formatted("    {}:*) case $typed in -*) words='{}' ;; *) words='{}' ;; esac ;;\n",
                       command.name, flags, operands);
  }
  return formatted(R"bash(_tokspur() {{
  local typed=${{COMP_WORDS[COMP_CWORD]}} words='{}--help --version'
  [ "$COMP_CWORD" -eq 1 ] || case ${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD - 1]}} in
{}    *) words='' ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "$typed"))
}}
complete -o default -F _tokspur tokspur
)bash",
                   names, cases);
}

std::string zsh_script(const std::vector<CommandDescription>& commands) {
  std::string names;
  std::string cases;
  for (const CommandDescription& command : commands) {
    names += "\n  " + single_quoted(command.name + ":" + command.help);
    cases += formatted("  {}) _arguments", command.name);
    for (const OptionDescription& option : command.options) {
      const std::string choices = choices_of(option);
      const std::string value =
          option.value.empty() ? ""
                               : ":value:" + (choices.empty() ? "_files" : "(" + choices + ")");
      if (option.flags.empty()) cases += " \\\n    " + single_quoted("*" + value);
      for (const std::string& flag : option.flags) {
        cases +=
            " \\\n    " + single_quoted(formatted("{}[{}]{}", flag,
                                                  escaped_with(option.help, "[]:\\", "\\"), value));
      }
    }
    cases += " ;;\n";
  }
  return formatted(R"zsh(#compdef tokspur
local -a subcommands=({})
if ((CURRENT == 2)); then
  _describe command subcommands
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)zsh",
                   names, cases);
}

std::string fish_script(const std::vector<CommandDescription>& commands) {
  std::string script;
  for (const CommandDescription& command : commands) {
    script += formatted("complete -c tokspur -n __fish_use_subcommand -f -a {} -d {}\n",
                        command.name, single_quoted(command.help));
    for (const OptionDescription& option : command.options) {
      const std::string choices = choices_of(option);
      if (option.flags.empty() && choices.empty()) continue;
      script += formatted("complete -c tokspur -n '__fish_seen_subcommand_from {}'", command.name);
      for (const std::string& flag : option.flags) {
        script += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
      }
      if (!option.flags.empty() && !option.value.empty()) script += " -r";
      if (!choices.empty()) script += " -f -a " + single_quoted(choices);
      script += " -d " + single_quoted(option.help) + "\n";
    }
  }
  return script;
}

// \& keeps a line that starts with a full stop or a quote from being a request.
std::string roff_text(std::string_view text) { return "\\&" + escaped_with(text, "-\\", "\\"); }

}  // namespace

std::string completion_script(std::string_view shell,
                              const std::vector<CommandDescription>& commands) {
  if (shell == "bash") return bash_script(commands);
  return shell == "zsh" ? zsh_script(commands) : fish_script(commands);
}

std::string manual_page(const CommandDescription& program, std::string_view version,
                        const std::vector<CommandDescription>& commands) {
  std::string page = formatted(
      ".TH TOKSPUR 1 \"\" \"{0} {1}\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n.SH SYNOPSIS\n"
      ".B {0}\n.I COMMAND\n.RI [ OPTIONS ]\n.SH COMMANDS\n",
      program.name, version, program.help);
  for (const CommandDescription& command : commands) {
    page += formatted(".SS {}\n{}.\n", command.name, roff_text(command.help));
    for (const OptionDescription& option : command.options) {
      page += formatted(".TP\n\\fB{}\\fR{}\\fI{}\\fR\n{}\n",
                        roff_text(joined_words(option.flags, ", ")),
                        option.flags.empty() ? "" : " ", option.value, roff_text(option.help));
    }
  }
  return page + R"(.SH EXIT STATUS
0 on success, 1 on an error, and 2 for a command line that cannot be read.
.B launch
ends with its agent's status.
.SH SEE ALSO
The manual, in
.I share/doc/tokspur
beside the folder of the executable.
)";
}

}  // namespace tokspur
