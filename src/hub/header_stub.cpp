#include "hub/header_stub.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/descriptor.h"
#include "base/format.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"

namespace tokspur {
namespace {

// The first holds most safetensors headers. A GGUF header is about 11 MB with Qwen3.5's vocabulary.
constexpr uint64_t kFirstHeaderGuess = uint64_t{256} << 10;
constexpr uint64_t kLongestHeader = uint64_t{256} << 20;

}  // namespace

HeaderStub::HeaderStub() {
  std::error_code unusable;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(unusable);
  std::string name = (unusable ? "/tmp" : parent) / "tokspur-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_errno(name);
  folder_ = name;
}

HeaderStub::~HeaderStub() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::filesystem::path HeaderStub::place_for(const RepositoryFile& file) const {
  std::filesystem::create_directories((folder_ / file.path).parent_path());
  return folder_ / file.path;
}

void HeaderStub::add_link(const RepositoryFile& file, const std::filesystem::path& target) const {
  std::filesystem::create_symlink(std::filesystem::absolute(target), place_for(file));
}

void HeaderStub::add_header(const RepositoryFile& file, RemoteRepository& remote,
                            const std::string& commit) const {
  const auto lacks_header =
      file.path.ends_with(".safetensors") ? lacks_safetensors_header : lacks_gguf_header;
  std::string start;
  for (uint64_t guess = kFirstHeaderGuess; start.size() < file.size; guess *= 4) {
    if (guess > kLongestHeader) throw HubError(formatted("{} has a damaged header", file.path));
    start = remote.first_bytes(commit, file, std::min(guess, file.size));
    if (!lacks_header(start)) break;
  }
  const std::filesystem::path place = place_for(file);
  if (!(std::ofstream(place) << start << std::flush)) throw_errno(place);
  std::filesystem::resize_file(place, file.size);
}

}  // namespace tokspur
