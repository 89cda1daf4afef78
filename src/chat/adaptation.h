// Rewrites a conversation where a template would refuse it or lose text, and nowhere else. A
// conversation that grows at its end is rewritten into one that grows at its end.
#pragma once

#include "chat/capabilities.h"
#include "chat/turns.h"

namespace tokspur {

// `tools` are the request's definitions. They are written into the turns if the template does not
// list them.
Turns adapt_turns(Turns turns, const jinja::Values& tools,
                  const TemplateCapabilities& capabilities);

// Puts an empty user message after the leading system text.
void insert_opening_user(Turns& turns);

}  // namespace tokspur
