#include "hub/listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "hub/settings.h"

namespace tokspur {
namespace {

using Json = nlohmann::json;

constexpr size_t kGitIdDigits = 40;
constexpr size_t kSha256Digits = 64;
constexpr uint64_t kMaxFileBytes = uint64_t{1} << 44;  // so that sums of sizes cannot overflow

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool stays_inside(const std::string& path) {
  const std::string enclosed = "/" + path + "/";
  for (const char* forbidden : {"//", "/./", "/../"}) {
    if (enclosed.find(forbidden) != std::string::npos) return false;
  }
  return std::none_of(path.begin(), path.end(), [](unsigned char c) { return c < ' '; });
}

// Null if it is absent, or `object` is not one.
const Json& entry_at(const Json& object, const char* name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

std::string text_at(const Json& object, const char* name) {
  const Json& value = entry_at(object, name);
  return value.is_string() ? value.get<std::string>() : "";
}

// Returns whether the file is sound.
bool add_listed(Listing& listing, RepositoryFile file, const Json& size) {
  if (!size.is_number_unsigned() || size.get<uint64_t>() > kMaxFileBytes) return false;
  if (!stays_inside(file.path) || !is_hex(file.git_id, kGitIdDigits)) return false;
  if (!file.sha256.empty() && !is_hex(file.sha256, kSha256Digits)) return false;
  if (!is_hex(file.xet_hash, kSha256Digits)) file.xet_hash.clear();
  file.size = size.get<uint64_t>();
  listing.push_back(std::move(file));
  return true;
}

}  // namespace

bool RepositoryFile::holds_weights() const {
  return path.ends_with(".safetensors") || lower_case(path).ends_with(".gguf");
}

bool is_commit_id(std::string_view text) { return is_hex(text, kGitIdDigits); }

std::optional<std::string> parse_commit_id(const std::string& model_info) {
  const std::string commit = text_at(Json::parse(model_info, nullptr, false), "sha");
  return is_commit_id(commit) ? std::optional(commit) : std::nullopt;
}

std::optional<Listing> parse_tree_page(const std::string& page) {
  const Json entries = Json::parse(page, nullptr, false);
  if (!entries.is_array()) return std::nullopt;
  Listing listing;
  for (const Json& entry : entries) {
    if (text_at(entry, "type") != "file") continue;
    const RepositoryFile file{.path = text_at(entry, "path"),
                              .git_id = text_at(entry, "oid"),
                              .sha256 = text_at(entry_at(entry, "lfs"), "oid"),
                              .xet_hash = text_at(entry, "xetHash")};
    if (!add_listed(listing, file, entry_at(entry, "size"))) return std::nullopt;
  }
  return listing;
}

std::optional<Listing> parse_cached_listing(const std::string& text) {
  const Json root = Json::parse(text, nullptr, false);
  const Json& files = entry_at(root, "files");
  if (entry_at(root, "format_version") != 1 || !files.is_object()) return std::nullopt;
  Listing listing;
  for (const auto& entry : files.items()) {
    const RepositoryFile file{.path = entry.key(),
                              .git_id = text_at(entry.value(), "blob_id"),
                              .sha256 = text_at(entry.value(), "lfs_sha256"),
                              .xet_hash = text_at(entry.value(), "xet_hash")};
    if (!add_listed(listing, file, entry_at(entry.value(), "size"))) return std::nullopt;
  }
  return listing;
}

std::string cached_listing_text(const Listing& listing) {
  Json root = {{"format_version", 1}, {"files", Json::object()}};
  for (const RepositoryFile& file : listing) {
    Json& entry = root["files"][file.path] = {{"size", file.size}, {"blob_id", file.git_id}};
    if (!file.sha256.empty()) entry.update({{"lfs_sha256", file.sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return root.dump(1);
}

}  // namespace tokspur
