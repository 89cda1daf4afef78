// Where a model's folder keeps its chat template.
#pragma once

#include <filesystem>
#include <string>

namespace tokspur {

struct TemplateFile {
  std::string source;  // empty if there is none
  std::filesystem::path path;
};

// From the first of chat_template.jinja, tokenizer_config.json and chat_template.json that has
// one. Throws FileError for a damaged file.
TemplateFile find_template(const std::filesystem::path& folder);

// From a Jinja file, or a JSON file such as tokenizer_config.json. Throws FileError.
TemplateFile read_template(const std::filesystem::path& path);

}  // namespace tokspur
