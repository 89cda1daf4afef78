#include "formats/json_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/format.h"
#include "base/mapped_file.h"
#include "formats/placeholder.h"

namespace tokspur {
namespace {

// Parsing takes any depth, but copying and printing a value recurse.
constexpr int kMaxFileDepth = 128;

bool nests_within(const nlohmann::json& value, int levels) {
  if (!value.is_structured()) return true;
  return levels > 0 && std::all_of(value.begin(), value.end(), [&](const nlohmann::json& item) {
           return nests_within(item, levels - 1);
         });
}

}  // namespace

nlohmann::json read_json_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  refuse_placeholder(file);
  return parse_json_object(file.text(), path);
}

nlohmann::json parse_json_object(std::string_view text, const std::filesystem::path& path) {
  nlohmann::json value;
  try {
    value = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Keep the place and the cause. The rest is an error code and raw bytes of any length.
    std::string cause = error.what();
    cause = cause.substr(0, cause.find("; last read")).substr(cause.find("] ") + 2, 200);
    throw FileError(path.string(), "damaged JSON: " + cause);
  }
  if (!value.is_object()) {
    throw FileError(path.string(), std::string("expected a JSON object, not ") + value.type_name());
  }
  if (!nests_within(value, kMaxFileDepth)) {
    throw FileError(path.string(), formatted("it is nested over {} levels deep", kMaxFileDepth));
  }
  return value;
}

}  // namespace tokspur
