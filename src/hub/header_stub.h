// A temporary folder that looks like a model of which only the headers have been downloaded.
#pragma once

#include <filesystem>
#include <string>

#include "hub/listing.h"
#include "hub/remote.h"

namespace tokspur {

// Throws HubError, FileError or filesystem_error.
class HeaderStub {
 public:
  HeaderStub();
  ~HeaderStub();
  HeaderStub(const HeaderStub&) = delete;
  HeaderStub& operator=(const HeaderStub&) = delete;

  const std::filesystem::path& folder() const { return folder_; }

  // A file that is at hand.
  void add_link(const RepositoryFile& file, const std::filesystem::path& target) const;
  // A file of weights: its header, and then a hole up to its size.
  void add_header(const RepositoryFile& file, RemoteRepository& remote,
                  const std::string& commit) const;

 private:
  std::filesystem::path place_for(const RepositoryFile& file) const;

  std::filesystem::path folder_;
};

}  // namespace tokspur
