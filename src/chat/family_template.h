// Chat templates of our own, for files that hold none.
#pragma once

#include <string>

#include "base/template_traits.h"
#include "tokenizer/tokenizer.h"

namespace tokspur {

// It writes messages, think blocks and calls as the family does. Empty if the vocabulary has
// neither ChatML's tokens nor Llama 3's.
std::string family_template(TemplateTraits traits, const Tokenizer& tokenizer);

}  // namespace tokspur
