// What a template can express, found by rendering small conversations and looking for their parts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/jinja/template.h"
#include "chat/reply.h"

namespace tokspur {

// An ability is missing if the template raises an error, and also if it drops or moves the text.
struct Abilities {
  struct Places {
    bool first = false;
    bool second = false;  // straight after a system or developer message
    bool later = false;
  };
  Places system;
  Places developer;
  bool repeated_roles = false;  // two user messages in a row
  // Set if it lists tools, and writes calls in a dialect that the reply parser reads.
  std::optional<CallDialect> dialect;
  bool results = false;
  bool result_ids = false;
  bool parallel_calls = false;
  bool opening_call = false;  // a call before any user message
  bool closes_thinking_by_default = false;
  std::vector<std::string> efforts;
};

// `variables` holds those that every rendering gets. Throws TemplateError if the template cannot
// render a single user message.
Abilities probe_abilities(const jinja::Template& source, const jinja::Mapping& variables);

}  // namespace tokspur
