#include "formats/placeholder.h"

#include <cctype>
#include <string>

#include "base/byte_order_mark.h"
#include "base/error.h"

namespace tokspur {

void refuse_placeholder(const MappedFile& file) {
  const std::string path = file.path().string();
  if (file.text().empty()) throw FileError(path, "the file is empty");
  std::string start(without_byte_order_mark(file.text()).substr(0, 256));
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  start.erase(0, start.find_first_not_of(" \t\r\n"));
  if (start.starts_with("version https://git-lfs")) {
    throw FileError(path, "a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    throw FileError(path, "an HTML page, not the file itself; download it again");
  }
}

}  // namespace tokspur
