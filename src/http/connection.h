// HTTP/1.1 on one socket.
#pragma once

#include <functional>
#include <string>

#include "api/exchange.h"
#include "http/socket.h"
#include "memory/ledger.h"

namespace tokspur {

using RequestHandler = std::function<void(const ApiRequest&, Responder&)>;
// Grants memory for a request. Throws MemoryError for now, or RequestError for good.
using Admission = std::function<Ledger::Grant(uint64_t bytes)>;

// Answers requests until the connection ends. /health needs no `api_key`, which may be empty.
void serve_connection(Socket socket, const std::string& api_key, const RequestHandler& handler,
                      const Admission& admit);

// Sends `response` without reading a request.
void refuse_connection(Socket socket, const ApiResponse& response);

}  // namespace tokspur
