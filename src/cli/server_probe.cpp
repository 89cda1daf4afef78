#include "cli/server_probe.h"

#include <curl/curl.h>

#include <chrono>
#include <memory>
#include <thread>

#include "api/json.h"
#include "base/error.h"
#include "base/format.h"
#include "base/log.h"

namespace tokspur {
namespace {

struct ModelListing {
  CURLcode outcome = CURLE_OK;
  long status = 0;
  std::string body;

  bool says(long wanted, std::string_view code) const {
    return status == wanted && body.find(code) != std::string::npos;
  }
};

size_t take_listing_bytes(char* data, size_t /*one*/, size_t size, void* context) {
  auto& body = *static_cast<std::string*>(context);
  return body.append(data, size).size() > 65536 ? 0 : size;  // ours is far shorter
}

ModelListing ask_for_models(const std::string& url, const std::string& key) {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  if (curl == nullptr) throw Error("libcurl could not start");
  ModelListing listing;
  curl_easy_setopt(curl.get(), CURLOPT_URL, (url + "/v1/models").c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT, 10L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, take_listing_bytes);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &listing.body);
  if (!key.empty()) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl.get(), CURLOPT_XOAUTH2_BEARER, key.c_str());
  }
  listing.outcome = curl_easy_perform(curl.get());
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &listing.status);
  return listing;
}

// Nothing if the listing is not one of ours.
std::optional<AgentServer> listed_server(const std::string& body, AgentServer server) {
  try {
    const std::vector<Field> models = Field::parse(body)["data"].items();
    if (models.empty() || models[0]["owned_by"].text() != "tokspur") return std::nullopt;
    server.model = *models[0]["id"].required().text();
    server.context = *models[0]["context_length"].required().integer(1, UINT32_MAX);
    return server;
  } catch (const RequestError&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<AgentServer> find_running_server(const std::string& url, const std::string& key) {
  ModelListing listing = ask_for_models(url, key);
  if (listing.says(503, "model_loading"))
    log_line(formatted("waiting for the server at {} to load its model", url));
  while (listing.says(503, "model_loading")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    listing = ask_for_models(url, key);
  }

  if (listing.outcome == CURLE_COULDNT_CONNECT) return std::nullopt;
  if (listing.says(401, "invalid_api_key") || listing.says(403, "--api-key"))
    throw Error(formatted("the server at {} needs its key: give it with --api-key", url));
  if (auto server = listed_server(listing.body, {.url = url, .key = key})) return server;
  const std::string answer = listing.status == 0 ? curl_easy_strerror(listing.outcome)
                                                 : formatted("status {}", listing.status);
  throw Error(formatted("{} does not answer as tokspur does ({}). Choose another port with --port",
                        url, answer));
}

}  // namespace tokspur
