// What a repository holds at one commit, as the hub reports it and as the cache keeps it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tokspur {

// The parsers let through only paths that stay inside a folder, and only hexadecimal ids, so all
// of these can be used in file names.
struct RepositoryFile {
  std::string path;
  uint64_t size = 0;
  std::string git_id;
  std::string sha256;    // empty for a small file
  std::string xet_hash;  // may be empty; kept for the other clients of the cache

  // The file's checksum, which is also its name in the cache.
  const std::string& digest() const { return sha256.empty() ? git_id : sha256; }
  bool holds_weights() const;
};

using Listing = std::vector<RepositoryFile>;

bool is_commit_id(std::string_view text);

// These give nothing for an answer that is not what the hub's API promises.
std::optional<std::string> parse_commit_id(const std::string& model_info);
std::optional<Listing> parse_tree_page(const std::string& page);

// huggingface_hub's trees/COMMIT.json, in its format_version 1.
std::optional<Listing> parse_cached_listing(const std::string& text);
std::string cached_listing_text(const Listing& listing);

}  // namespace tokspur
