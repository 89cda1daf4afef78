#pragma once

#include <string_view>

#include "jinja/syntax.h"

namespace tokspur::jinja {

// Throws TemplateError, which names the line.
Body parse_template(std::string_view source);

}  // namespace tokspur::jinja
