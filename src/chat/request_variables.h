// The thinking switch, the effort and the request's other template variables.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/jinja/value.h"

namespace tokspur {

inline constexpr std::array<std::string_view, 6> kEfforts = {"minimal", "low",   "medium",
                                                             "high",    "xhigh", "max"};

// Sets them in `variables`. An effort becomes the nearest of the `accepted` ones, and the lower of
// two that are equally near. Throws RequestError.
void set_request_variables(const Conversation& conversation,
                           const std::vector<std::string>& accepted, jinja::Mapping& variables);

}  // namespace tokspur
