// One repository on the hub.
#pragma once

#include <functional>
#include <string>

#include "hub/hub.h"
#include "hub/listing.h"
#include "hub/partial_file.h"
#include "hub/transfer.h"

namespace tokspur {

// Everything here tries again after a transient failure, and then throws HubError.
class RemoteRepository {
 public:
  RemoteRepository(std::string name, const HubSettings& settings, const HubListener& listener);

  // The head of the main branch.
  std::string newest_commit(int attempts);
  Listing listing(const std::string& commit);
  // Completes `partial`, calling `arrived` as it grows, and checks it.
  void download(const std::string& commit, const RepositoryFile& file, PartialFile& partial,
                const std::function<void()>& arrived);
  // The file's first `count` bytes, which no checksum covers.
  std::string first_bytes(const std::string& commit, const RepositoryFile& file, uint64_t count);

 private:
  struct Page {
    HubResponse response;
    std::string body;
  };

  std::string file_path(const std::string& commit, const RepositoryFile& file) const;
  // HubConnection::get(), which goes on without a token that the hub refuses.
  HubResponse get(const std::string& path, uint64_t offset, const HubConnection::Receiver& receive,
                  uint64_t end = 0);
  Page get_page(const std::string& path, int attempts);
  void receive_rest(const std::string& path, const RepositoryFile& file, PartialFile& partial,
                    const std::function<void()>& arrived);
  // Throws the error again if `failures` in a row are all that is allowed.
  void pause_after(const TransientHubError& error, int failures, int attempts) const;
  [[noreturn]] void throw_refusal(const HubResponse& response) const;
  [[noreturn]] void throw_gated() const;
  // Why no token is being sent although the user has one, as a sentence to append; or nothing.
  std::string token_remark() const;

  std::string name_;
  const HubSettings& settings_;
  const HubListener& listener_;
  HubConnection connection_;
  bool token_refused_ = false;
};

}  // namespace tokspur
