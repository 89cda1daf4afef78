// The status page. Its files hold no data: the script asks /status, as any client does.
#pragma once

#include <optional>

#include "server/exchange.h"

namespace tokspur {

bool is_page_request(const ApiRequest& request);

// Nothing unless is_page_request().
std::optional<ApiResponse> page_response(const ApiRequest& request);

}  // namespace tokspur
