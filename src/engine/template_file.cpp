#include "engine/template_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/mapped_file.h"
#include "formats/json_file.h"

namespace tokspur {
namespace {

// A dangling link counts, so that reading it names the fault.
bool has_entry(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

// The entry is a template, or a list of {"name", "template"}.
std::string template_of_entry(const nlohmann::json& entry, const std::filesystem::path& path) {
  if (entry.is_string()) return entry;
  for (const nlohmann::json& named : entry) {
    if (!named.contains("template") || !named["template"].is_string()) continue;
    if (entry.size() == 1 || (named.contains("name") && named["name"] == "default")) {
      return named["template"];
    }
  }
  throw FileError(path, "chat_template is neither text nor a list with a template named 'default'");
}

}  // namespace

TemplateFile find_template(const std::filesystem::path& folder) {
  if (const auto path = folder / "chat_template.jinja"; has_entry(path)) {
    std::string source = read_file(path);
    if (source.starts_with("\xef\xbb\xbf")) source.erase(0, 3);
    return {source, path};
  }
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    const std::filesystem::path path = folder / name;
    if (!has_entry(path)) continue;
    nlohmann::json file = read_json_file(path);
    const nlohmann::json& entry = file["chat_template"];
    if (!entry.empty()) return {template_of_entry(entry, path), path};
  }
  return {};
}

}  // namespace tokspur
