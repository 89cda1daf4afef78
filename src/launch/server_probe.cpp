#include "launch/server_probe.h"

#include <curl/curl.h>

#include <chrono>
#include <memory>
#include <thread>

#include "base/error.h"
#include "base/format.h"
#include "base/log.h"
#include "server/api.h"
#include "server/json.h"

namespace tokspur {
namespace {

struct ProbeAnswer {
  CURLcode outcome = CURLE_OK;
  long status = 0;
  std::string body;

  bool says(long wanted, std::string_view code) const {
    return status == wanted && body.find(code) != std::string::npos;
  }
};

size_t take_answer_bytes(char* data, size_t /*one*/, size_t size, void* context) {
  auto& body = *static_cast<std::string*>(context);
  return body.append(data, size).size() > (1 << 20) ? 0 : size;  // ours is far shorter
}

ProbeAnswer ask_server(const std::string& url, const std::string& key) {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  if (curl == nullptr) throw Error("libcurl could not start");
  ProbeAnswer answer;
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT, 10L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, take_answer_bytes);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &answer.body);
  if (!key.empty()) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl.get(), CURLOPT_XOAUTH2_BEARER, key.c_str());
  }
  answer.outcome = curl_easy_perform(curl.get());
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &answer.status);
  return answer;
}

// Nothing if the listing is not one of ours.
std::optional<FoundServer> listed_server(const std::string& body, FoundServer server) {
  try {
    const std::vector<Field> models = Field::parse(body)["data"].items();
    if (models.empty() || models[0]["owned_by"].text() != "tokspur") return std::nullopt;
    server.model = *models[0]["id"].required().text();
    server.context = *models[0]["context_length"].required().integer(1, UINT32_MAX);
    for (const Field& level : models[0]["reasoning_efforts"].items()) {
      server.efforts.push_back(*level.required().text());
    }
    server.effort =
        models[0]["default_reasoning_effort"].text().value_or(ThinkingDefaults().effort);
    server.thinking_budget = models[0]["default_thinking_budget"].integer(0);
    return server;
  } catch (const RequestError&) {
    return std::nullopt;
  }
}

FoundServer with_its_device(FoundServer server) {
  const ProbeAnswer status = ask_server(server.url + "/status", server.key);
  if (status.status != 200) return server;
  const Field device = Field::parse(status.body)["device"];
  server.device = device["kind"].text().value_or("");
  if (device["fallback"].flag() == true) server.fallback = *device["reason"].required().text();
  for (const auto& [flag, value] : device["flags"].members()) {
    server.flags[flag] = *value.required().text();
  }
  return server;
}

}  // namespace

std::optional<FoundServer> find_running_server(const std::string& url, const std::string& key) {
  ProbeAnswer listing = ask_server(url + "/v1/models", key);
  if (listing.says(503, "model_loading"))
    log_line(formatted("waiting for the server at {} to load its model", url));
  while (listing.says(503, "model_loading")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    listing = ask_server(url + "/v1/models", key);
  }

  if (listing.outcome == CURLE_COULDNT_CONNECT) return std::nullopt;
  if (listing.says(401, "invalid_api_key") || listing.says(403, "--api-key") ||
      listing.says(403, "TOKSPUR_API_KEY"))
    throw Error(formatted(
        "the server at {} needs its key: set TOKSPUR_API_KEY, or give it with --api-key", url));
  if (auto server = listed_server(listing.body, {{.url = url, .key = key}}))
    return with_its_device(*server);
  const std::string answer = listing.status == 0 ? curl_easy_strerror(listing.outcome)
                                                 : formatted("status {}", listing.status);
  throw Error(formatted("{} does not answer as tokspur does ({}). Choose another port with --port",
                        url, answer));
}

}  // namespace tokspur
