// Ends a text before the first of some strings, however it was cut into pieces.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tokspur {

class StopStrings {
 public:
  // Empty strings are ignored. Strings and pieces are whole UTF-8 characters, so results are too.
  explicit StopStrings(std::vector<std::string> stops);

  // Returns the text that can no longer be part of a stop string; nothing once one has matched.
  std::string add(std::string_view piece);
  // Returns what was held back, at the end of the text.
  std::string flush();

  // The string that ended the text, or empty.
  const std::string& match() const { return match_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::string match_;
};

}  // namespace tokspur
