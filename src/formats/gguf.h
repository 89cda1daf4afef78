// GGUF files, versions 2 and 3, whole or split into shards.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor_store.h"

namespace tokspur {

// A getter gives nothing for a key that is absent, and throws FileError for a value of another
// kind. Strings point into the file, and live as long as the TensorStore that maps it.
class GgufMetadata {
 public:
  struct Value {
    uint32_t type = 0;  // of the elements, by GGUF's numbering
    uint64_t count = 1;
    std::span<const std::byte> bytes;  // the elements
  };

  GgufMetadata(std::filesystem::path path, std::map<std::string, Value> values)
      : path_(std::move(path)), values_(std::move(values)) {}

  const std::filesystem::path& path() const { return path_; }

  std::optional<std::string_view> string(const std::string& key) const;
  std::optional<int64_t> integer(const std::string& key) const;  // any width; a boolean is 0 or 1
  std::optional<double> number(const std::string& key) const;    // floating-point or integer

  // A single value counts as an array of one.
  std::vector<std::string_view> strings(const std::string& key) const;
  std::vector<int64_t> integers(const std::string& key) const;

 private:
  const Value* find(const std::string& key) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;

  std::filesystem::path path_;
  std::map<std::string, Value> values_;
};

// Adds the file's tensors to `store`. Given any shard, it reads all those beside it.
GgufMetadata read_gguf(const std::filesystem::path& path, TensorStore& store);

// Whether a file's first bytes are sound, but end before its header does.
bool lacks_gguf_header(std::string_view start);

}  // namespace tokspur
