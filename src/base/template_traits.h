// What a model family says about the chat template that is built in for it.
#pragma once

namespace tokspur {

struct TemplateTraits {
  // Only roles and text, in Llama 3's headers if the vocabulary has them and otherwise in ChatML.
  bool plain = false;
  bool thinks = false;     // replies open with a think block
  bool xml_calls = false;  // and not JSON ones
};

}  // namespace tokspur
