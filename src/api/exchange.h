// One request and its answer, as the API sees them: without sockets.
#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tokspur {

struct ApiRequest {
  std::string method;
  std::string path;  // percent-decoded, without the query
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;

  // By its name in any case. Empty if absent.
  std::string_view header(std::string_view name) const;
};

struct ApiError {
  std::string code;
  std::string message;
  std::string param;  // may be empty
};

struct ApiResponse {
  int status = 200;
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
  std::optional<ApiError> error;  // in place of the body
  std::string_view content_type = "application/json";
};

// Thrown by a Responder once nobody is listening. Unwinding cancels the work.
class ClientLeft : public std::exception {};

// Takes either one response, or a stream of server-sent events.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void respond(const ApiResponse& response) = 0;
  // Sends at once. The first call also sends the headers, with status 200.
  virtual void stream(std::string_view events) = 0;
  virtual void check_client() = 0;
};

ApiResponse error_response(int status, std::string_view code, std::string_view message,
                           std::string_view param = "");

// An error is put in the terms of the protocol that `path` belongs to.
std::string response_body(const ApiResponse& response, std::string_view path);

}  // namespace tokspur
