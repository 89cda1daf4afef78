#include "model/families/family.h"

// NAME.cpp in this folder defines NAME_family().
#define TOKSPUR_FAMILIES(FAMILY) \
  FAMILY(qwen3_5)                \
  FAMILY(qwen3_next)             \
  FAMILY(qwen3)                  \
  FAMILY(qwen2)                  \
  FAMILY(llama)                  \
  FAMILY(smollm3)

#define TOKSPUR_DECLARE_FAMILY(name) Family name##_family();
#define TOKSPUR_MAKE_FAMILY(name) name##_family(),

namespace tokspur {

TOKSPUR_FAMILIES(TOKSPUR_DECLARE_FAMILY)

std::span<const Family> all_families() {
  static const std::vector<Family> kFamilies = {TOKSPUR_FAMILIES(TOKSPUR_MAKE_FAMILY)};
  return kFamilies;
}

std::optional<FoundArchitecture> find_architecture(std::string_view name, FileFormat format) {
  if (name.empty()) return std::nullopt;
  for (const Family& family : all_families()) {
    for (const Architecture& known : family.architectures) {
      if (format == FileFormat::gguf ? name == known.gguf_name
                                     : name == known.model_type || name == known.text_model_type) {
        return FoundArchitecture{family, known};
      }
    }
  }
  return std::nullopt;
}

}  // namespace tokspur
