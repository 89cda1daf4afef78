// Reading what users write in variables and model names.
#pragma once

#include <filesystem>
#include <string>

namespace tokspur {

// A shell leaves the ~ alone in --model=~/x and inside quotes.
std::filesystem::path with_home_expanded(const std::string& path);

// ASCII letters only.
std::string lower_case(std::string text);

}  // namespace tokspur
