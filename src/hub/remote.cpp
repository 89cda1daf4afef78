#include "hub/remote.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/format.h"
#include "base/percent.h"

namespace tokspur {
namespace {

constexpr size_t kMaxPageBytes = size_t{64} << 20;
constexpr int kMaxListingPages = 200;  // of 1,000 files each

// The query in `<URL>; rel="next"`, or nothing. The rest of the URL is not used: a mirror may pass
// on the hub's own address, and the token is for the endpoint alone.
std::string next_page_query(const std::string& link) {
  const size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return {};
  const size_t end = link.rfind('>', relation);
  const size_t start = link.rfind('?', end);
  return start < end ? link.substr(start, end - start) : "";
}

}  // namespace

RemoteRepository::RemoteRepository(std::string name, const HubSettings& settings,
                                   const HubListener& listener)
    : name_(std::move(name)), settings_(settings), listener_(listener), connection_(settings) {}

std::string RemoteRepository::newest_commit(int attempts) {
  const Page page = get_page("/api/models/" + name_ + "/revision/main", attempts);
  if (const auto commit = parse_commit_id(page.body)) return *commit;
  throw HubError(formatted("{} does not answer as a hub does: it gave no commit for {}",
                           settings_.endpoint, name_));
}

Listing RemoteRepository::listing(const std::string& commit) {
  Listing files;
  std::string query = "?recursive=true&expand=false";
  for (int pages = 0; !query.empty(); ++pages) {
    const Page page =
        get_page(formatted("/api/models/{}/tree/{}{}", name_, commit, query), settings_.attempts);
    const std::optional<Listing> more = parse_tree_page(page.body);
    // To those who have no access, a gated repository shows stars for its checksums.
    if (!more && page.body.find("\"********") != std::string::npos) throw_gated();
    if (!more || pages == kMaxListingPages) {
      throw HubError(
          formatted("{} gave a damaged list of the files of {}", settings_.endpoint, name_));
    }
    files.insert(files.end(), more->begin(), more->end());
    query = next_page_query(page.response.header("link"));
  }
  return files;
}

void RemoteRepository::download(const std::string& commit, const RepositoryFile& file,
                                PartialFile& partial, const std::function<void()>& arrived) {
  const std::string path = file_path(commit, file);
  connection_.set_timeout(settings_.download_timeout);
  // The damage may lie in what an earlier run left, or be chance, so it earns one fresh start.
  for (int round = 0; round < 2; ++round) {
    uint64_t furthest = partial.size();
    for (int failures = 0; partial.size() < file.size;) {
      try {
        receive_rest(path, file, partial, arrived);
      } catch (const TransientHubError& error) {
        failures = partial.size() > furthest ? 0 : failures + 1;
        furthest = std::max(furthest, partial.size());
        pause_after(error, failures, settings_.attempts);
      }
    }
    if (partial.is_wanted_file()) return;
    partial.restart();
    if (round == 0) listener_.notice(file.path + " failed its checksum; downloading it again");
  }
  throw HubError(formatted("{} of {} failed its checksum twice", file.path, name_));
}

std::string RemoteRepository::first_bytes(const std::string& commit, const RepositoryFile& file,
                                          uint64_t count) {
  struct Surplus : std::exception {};  // from a server that ignores the range
  connection_.set_timeout(settings_.download_timeout);
  for (int failures = 1;; ++failures) {
    std::string start;
    const auto receive = [&](const HubResponse& response, std::string_view bytes) {
      if (response.status == 206 && !response.header("content-range").starts_with("bytes 0-")) {
        throw TransientHubError("the server sent the wrong part of " + file.path);
      }
      start += bytes;
      if (start.size() > count) throw Surplus();
    };
    try {
      const HubResponse response = get(file_path(commit, file), 0, receive, count);
      if (!response.succeeded()) throw_refusal(response);
      if (start.size() == count) return start;
      throw TransientHubError(formatted("{} ended after {} bytes", file.path, start.size()));
    } catch (const Surplus&) {
      return start.substr(0, count);
    } catch (const TransientHubError& error) {
      pause_after(error, failures, settings_.attempts);
    }
  }
}

std::string RemoteRepository::file_path(const std::string& commit,
                                        const RepositoryFile& file) const {
  return formatted("/{}/resolve/{}/{}", name_, commit, percent_encoded(file.path));
}

void RemoteRepository::receive_rest(const std::string& path, const RepositoryFile& file,
                                    PartialFile& partial, const std::function<void()>& arrived) {
  const uint64_t offset = partial.size();
  bool first = true;
  const auto receive = [&](const HubResponse& response, std::string_view bytes) {
    if (std::exchange(first, false)) {
      if (response.status == 200) {
        partial.restart();  // the server sends the whole file, whatever was asked
      } else if (!response.header("content-range").starts_with(formatted("bytes {}-", offset))) {
        partial.restart();
        throw TransientHubError("the server sent the wrong part of " + file.path);
      }
    }
    if (bytes.size() > file.size - partial.size()) {
      partial.restart();
      throw HubError(
          formatted("{} of {} is longer than the {} bytes listed", file.path, name_, file.size));
    }
    partial.append(bytes);
    arrived();
  };
  const HubResponse response = get(path, offset, receive);
  if (response.status == 416) {
    partial.restart();
  } else if (!response.succeeded()) {
    throw_refusal(response);
  }
  if (partial.size() < file.size) {
    throw TransientHubError(
        formatted("{} ended after {} of {} bytes", file.path, partial.size(), file.size));
  }
}

HubResponse RemoteRepository::get(const std::string& path, uint64_t offset,
                                  const HubConnection::Receiver& receive, uint64_t end) {
  HubResponse response = connection_.get(path, offset, receive, end);
  if (response.status != 401 || settings_.token.empty() || token_refused_) return response;
  token_refused_ = true;
  connection_.drop_token();
  listener_.notice(
      formatted("{} did not accept your token; trying without it", settings_.endpoint));
  return connection_.get(path, offset, receive, end);
}

RemoteRepository::Page RemoteRepository::get_page(const std::string& path, int attempts) {
  connection_.set_timeout(settings_.metadata_timeout);
  for (int failures = 1;; ++failures) {
    try {
      Page page;
      page.response = get(path, 0, [&](const HubResponse&, std::string_view bytes) {
        page.body += bytes;
        if (page.body.size() > kMaxPageBytes)
          throw HubError(settings_.endpoint + path + " is too long");
      });
      if (!page.response.succeeded()) throw_refusal(page.response);
      return page;
    } catch (const TransientHubError& error) {
      pause_after(error, failures, attempts);
    }
  }
}

void RemoteRepository::pause_after(const TransientHubError& error, int failures,
                                   int attempts) const {
  if (failures >= attempts)
    throw HubError(formatted("cannot download {}: {}", name_, error.what()));
  const int milliseconds = std::max(settings_.first_pause_ms << std::clamp(failures - 1, 0, 6),
                                    error.wait_seconds() * 1000);
  listener_.notice(formatted("{}; trying again in {:.1f} s", error.what(), milliseconds / 1e3));
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

void RemoteRepository::throw_refusal(const HubResponse& response) const {
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") throw_gated();
  const std::string message = response.header("x-error-message");
  const std::string answer =
      formatted("status {}{}{}", response.status, message.empty() ? "" : ": ", message);
  // The hub does not tell strangers whether a repository is private or absent.
  if (code == "RepoNotFound" || response.status == 401 ||
      (code.empty() && response.status == 404)) {
    throw HubError(formatted(
        "{} is neither a path here nor a model that {} shows you ({}). Check the spelling{}{}",
        name_, settings_.endpoint, answer,
        settings_.token.empty() ? "; if it is private, set HF_TOKEN"
                                : ", and that your token may read it",
        token_remark()));
  }
  throw HubError(formatted("{} refused to send {} ({})", settings_.endpoint, name_, answer));
}

void RemoteRepository::throw_gated() const {
  throw HubError(
      formatted("{0} is gated: accept its terms at {1}/{0}, and set HF_TOKEN to a token of "
                "that account{2}",
                name_, settings_.endpoint, token_remark()));
}

std::string RemoteRepository::token_remark() const {
  if (settings_.token_withheld) return ". HF_HUB_DISABLE_IMPLICIT_TOKEN keeps your token unsent";
  return token_refused_ ? ". Your token was not accepted, and may have expired" : "";
}

}  // namespace tokspur
