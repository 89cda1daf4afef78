// Chat templates of our own, for files that hold none.
#pragma once

#include <string>
#include <string_view>

#include "tokenizer/tokenizer.h"

namespace tokspur {

// It writes turns, think blocks and calls as the family does. Empty if the vocabulary has neither
// ChatML's tokens nor Llama 3's.
std::string family_template(std::string_view family, const Tokenizer& tokenizer);

}  // namespace tokspur
