#include "hub/transfer.h"

#include <curl/curl.h>

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "base/format.h"
#include "hub/settings.h"

namespace tokspur {
namespace {

// What libcurl's callbacks share. An exception must not unwind through C, so it waits here.
struct Exchange {
  CURL* curl;
  const HubConnection::Receiver& receive;
  HubResponse response;
  std::exception_ptr failure;
};

size_t take_header_line(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  std::string line(data, size);
  std::erase_if(line, [](unsigned char c) { return c < ' '; });  // some are shown in errors
  if (line.starts_with("HTTP/")) exchange.response.headers.clear();
  if (const size_t colon = line.find(':'); colon != std::string::npos) {
    const size_t value = std::min(line.find_first_not_of(' ', colon + 1), line.size());
    exchange.response.headers[lower_case(line.substr(0, colon))] = line.substr(value);
  }
  curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  return size;
}

size_t take_body(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  if (!exchange.response.succeeded()) return 0;  // ends the transfer: the headers tell the cause
  try {
    exchange.receive(exchange.response, {data, size});
    return size;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

CURL* new_curl_handle() {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = kStarted == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) throw HubError("libcurl could not start");
  return curl;
}

[[noreturn]] void throw_transfer_error(CURLcode code, const std::string& message) {
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      throw HubError(message + ". Behind a proxy that inspects TLS, set CURL_CA_BUNDLE");
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_TOO_MANY_REDIRECTS:
      throw HubError(message);
    default:
      throw TransientHubError(message);
  }
}

}  // namespace

std::string HubResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HubConnection::HubConnection(const HubSettings& settings)
    : endpoint_(settings.endpoint), curl_(new_curl_handle(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (!settings.token.empty()) {
    // libcurl keeps it from any other host, port or scheme that a redirect leads to.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                   endpoint_.starts_with("http:") ? "http,https" : "https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "tokspur");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 15L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{settings.stall_seconds});
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header_line);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty())
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
}

HubResponse HubConnection::get(const std::string& path, uint64_t offset, const Receiver& receive,
                               uint64_t end) {
  CURL* curl = curl_.get();
  Exchange exchange{curl, receive};
  char detail[CURL_ERROR_SIZE] = "";
  curl_easy_setopt(curl, CURLOPT_URL, (endpoint_ + path).c_str());
  const std::string range = formatted("{}-{}", offset, end == 0 ? "" : std::to_string(end - 1));
  curl_easy_setopt(curl, CURLOPT_RANGE, offset == 0 && end == 0 ? nullptr : range.c_str());
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));

  if (exchange.failure) std::rethrow_exception(exchange.failure);
  if (code != CURLE_OK && code != CURLE_WRITE_ERROR) {
    const char* cause = detail[0] != '\0' ? detail : curl_easy_strerror(code);
    throw_transfer_error(code, formatted("{}: {}", endpoint_, cause));
  }
  const HubResponse& response = exchange.response;
  if (response.status == 408 || response.status == 429 || response.status >= 500) {
    const long wait = std::strtol(response.header("retry-after").c_str(), nullptr, 10);
    throw TransientHubError(formatted("{} answered with status {}", endpoint_, response.status),
                            static_cast<int>(std::clamp(wait, 0L, 300L)));
  }
  return response;
}

std::string url_escaped(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const bool plain =
        (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '-' && c <= '9') || c == '_';
    escaped += plain ? std::string(1, c) : formatted("%{:02X}", static_cast<uint8_t>(c));
  }
  return escaped;
}

}  // namespace tokspur
