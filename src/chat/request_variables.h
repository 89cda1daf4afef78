// The thinking switch, the effort and the request's other template variables.
#pragma once

#include <array>
#include <string_view>

#include "chat/capabilities.h"
#include "chat/conversation.h"
#include "jinja/value.h"

namespace tokspur {

inline constexpr std::array<std::string_view, 6> kEfforts = {"minimal", "low",   "medium",
                                                             "high",    "xhigh", "max"};

// Sets them in `variables`. An effort becomes the nearest of those that the template takes. Of two
// that are equally near, it becomes the one further from medium. Throws RequestError.
void set_request_variables(const Conversation& conversation,
                           const TemplateCapabilities& capabilities, jinja::Mapping& variables);

}  // namespace tokspur
