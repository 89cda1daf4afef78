#include "jinja/bounds.h"

namespace tokspur::jinja {

void fail(const std::string& message) { throw TemplateError(message); }

}  // namespace tokspur::jinja
