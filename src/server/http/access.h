// Who may use the server.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/exchange.h"

namespace tokspur {

// A request's headers; empty where it has none.
struct Credentials {
  std::string_view host;
  std::string_view origin;
  std::string_view authorization;
  std::string_view x_api_key;
};

// With a key, a request must carry it. Without one the server is on loopback, where a browser can
// still reach it on behalf of any web page, so Host and Origin must name this machine.
std::optional<ApiResponse> access_refusal(const Credentials& given, const std::string& api_key);

}  // namespace tokspur
