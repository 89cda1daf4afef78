#include "server/http/access.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>

#include "base/format.h"

namespace tokspur {
namespace {

std::string lowered_ascii(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered)
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return lowered;
}

// `authority` is HOST or HOST:PORT.
bool names_this_machine(std::string_view authority) {
  if (authority == "[::1]" || authority.starts_with("[::1]:")) return true;
  const std::string host = lowered_ascii(authority.substr(0, authority.find(':')));
  in_addr address{};
  return host == "localhost" || host.ends_with(".localhost") ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

// Its time does not depend on where the two differ.
bool is_the_key(std::string_view given, std::string_view key) {
  size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<uint8_t>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (lowered_ascii(authorization.substr(0, kScheme.size())) != kScheme) return "";
  return authorization.substr(
      std::min(authorization.size(), authorization.find_first_not_of(' ', kScheme.size())));
}

ApiResponse foreign_refusal(std::string_view header, std::string_view value) {
  return error_response(403, "forbidden",
                        formatted("{} '{}' is not this machine. To serve it, start the server with "
                                  "a key in TOKSPUR_API_KEY or --api-key",
                                  header, value));
}

}  // namespace

std::optional<ApiResponse> access_refusal(const Credentials& given, const std::string& api_key) {
  if (!api_key.empty()) {
    if (is_the_key(bearer_token(given.authorization), api_key) ||
        is_the_key(given.x_api_key, api_key)) {
      return std::nullopt;
    }
    ApiResponse refusal =
        error_response(401, "invalid_api_key",
                       "the API key is missing or wrong: send 'Authorization: Bearer KEY'");
    refusal.headers.emplace_back("WWW-Authenticate", "Bearer");
    return refusal;
  }
  if (!given.host.empty() && !names_this_machine(given.host)) {
    return foreign_refusal("Host", given.host);
  }
  const size_t scheme_end = given.origin.find("://");
  if (!given.origin.empty() && (scheme_end == std::string_view::npos ||
                                !names_this_machine(given.origin.substr(scheme_end + 3)))) {
    return foreign_refusal("Origin", given.origin);
  }
  return std::nullopt;
}

}  // namespace tokspur
