// A Jinja template, rendered as transformers renders chat templates.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "jinja/text.h"
#include "jinja/value.h"

namespace tokspur::jinja {

struct Statement;

// What `{% if VARIABLE %}` writes gets an opening span with this label.
struct WatchedVariable {
  std::string_view name;
  Label label = 0;
};

// Immutable, so safe on any number of threads.
class Template {
 public:
  // Both throw TemplateError, which names the line. raise_exception() throws Refusal.
  explicit Template(std::string_view source);
  Text render(const Mapping& variables, WatchedVariable watched = {}) const;

 private:
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace tokspur::jinja
