// Who is asking, from the marks that coding agents leave on their requests.
#pragma once

#include "engine/request.h"
#include "server/exchange.h"
#include "server/json.h"

namespace tokspur {

// These are hints, so a mark that cannot be read is passed over.
RequestMetadata read_request_metadata(const ApiRequest& request, const Field& body,
                                      const Conversation& conversation);

}  // namespace tokspur
