#pragma once

#include <string_view>

#include "chat/jinja/syntax.h"

namespace tokspur::jinja {

// Throws TemplateError, which names the line.
Body parse_template(std::string_view source);

}  // namespace tokspur::jinja
