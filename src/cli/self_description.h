// Shell completions and the manual page, written from the command line's own definition.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tokspur {

struct OptionDescription {
  std::vector<std::string> flags;  // "-m", "--model"; none for a positional argument
  std::string value;               // "SIZE" or "q8|q4"; empty if it takes none
  std::string help;
};

struct CommandDescription {
  std::string name;
  std::string help;
  std::vector<OptionDescription> options;
};

// `shell` is bash, zsh or fish.
std::string completion_script(std::string_view shell,
                              const std::vector<CommandDescription>& commands);

// In the man macros of roff. `program` has the name and purpose.
std::string manual_page(const CommandDescription& program, std::string_view version,
                        const std::vector<CommandDescription>& commands);

}  // namespace tokspur
