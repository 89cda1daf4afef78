// HTTP/1.1 on one socket.
#pragma once

#include <functional>
#include <string>

#include "base/error.h"
#include "memory/admission.h"
#include "server/exchange.h"
#include "server/http/socket.h"

namespace tokspur {

using RequestHandler = std::function<void(const ApiRequest&, Responder&)>;

// An Admission may throw this too, so that no body is held before there is a ledger to grant it.
class StillLoading : public Error {
 public:
  StillLoading() : Error("the model is still loading") {}
  ApiResponse response() const { return error_response(503, "model_loading", what()); }
};

// Answers requests until the connection ends. `api_key` may be empty.
void serve_connection(Socket socket, const std::string& api_key, const RequestHandler& handler,
                      const Admission& admit);

// Sends `response` without reading a request.
void refuse_connection(Socket socket, const ApiResponse& response);

}  // namespace tokspur
