// The JSON files that come with a model.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace tokspur {

// Reads a file that holds one JSON object, after a byte-order mark if it has one. Throws FileError.
nlohmann::json read_json_file(const std::filesystem::path& path);

// The same, for a part of the file at `path`.
nlohmann::json parse_json_object(std::string_view text, const std::filesystem::path& path);

}  // namespace tokspur
