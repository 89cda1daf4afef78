#include "api/exchange.h"

#include <strings.h>

#include "api/json.h"

namespace tokspur {

std::string_view ApiRequest::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key.size() == name.size() && strncasecmp(key.data(), name.data(), name.size()) == 0) {
      return value;
    }
  }
  return "";
}

ApiResponse error_response(int status, std::string_view code, std::string_view message,
                           std::string_view param) {
  const JsonText error = JsonText::object({
      {"type", status < 500 ? "invalid_request_error" : "server_error"},
      {"code", code},
      {"param", param.empty() ? JsonText() : param},
      {"message", message},
  });
  ApiResponse response = {status, JsonText::object({{"type", "error"}, {"error", error}}).text()};
  // Without this header, some agents give up instead of trying again.
  if (status == 503) response.headers.emplace_back("Retry-After", "3");
  return response;
}

}  // namespace tokspur
