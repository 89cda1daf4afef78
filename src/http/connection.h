// HTTP/1.1 on one socket.
#pragma once

#include <functional>
#include <string>

#include "api/exchange.h"
#include "http/socket.h"

namespace tokspur {

using RequestHandler = std::function<void(const ApiRequest&, Responder&)>;

// Answers requests until the connection ends. /health needs no `api_key`, which may be empty.
void serve_connection(Socket socket, const std::string& api_key, const RequestHandler& handler);

// Sends `response` without reading a request.
void refuse_connection(Socket socket, const ApiResponse& response);

}  // namespace tokspur
