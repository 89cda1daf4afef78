#include "server/past_reasoning.h"

#include <charconv>
#include <cstdint>

#include "server/content.h"
#include "server/history.h"
#include "tokenizer/utf8.h"

namespace tokspur {
namespace {

// The version of the format. Hexadecimal bytes follow.
constexpr std::string_view kSignatureMark = "tokspur1";

std::string hidden_in(std::string_view signature) {
  if (!signature.starts_with(kSignatureMark)) return "";
  std::string hidden;
  for (size_t at = kSignatureMark.size(); at + 2 <= signature.size(); at += 2) {
    const char* digits = signature.data() + at;
    uint8_t byte = 0;
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return "";
    hidden += static_cast<char>(byte);
  }
  return is_valid_utf8(hidden) ? hidden : "";
}

// Blocks, and the details that OpenRouter streams, are pieces of one text. Items and summaries are
// paragraphs.
std::string joined_reasoning(const std::vector<Field>& parts) {
  std::string text;
  std::string summary;
  for (const Field& part : parts) {
    const std::string type = part.is_object() ? part["type"].text_start() : "";
    if (type == "reasoning.summary" || type == "summary_text") {
      append_part(summary, text_of_reasoning(part));
    } else if (type == "reasoning" || type == "reasoning_text") {
      append_part(text, text_of_reasoning(part));
    } else {
      text += text_of_reasoning(part);
    }
  }
  return text.empty() ? summary : text;
}

}  // namespace

std::string thinking_signature(std::string_view hidden) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string signature(kSignatureMark);
  for (const char byte : hidden) {
    signature += {kDigits[static_cast<uint8_t>(byte) >> 4], kDigits[byte & 15]};
  }
  return signature;
}

bool is_reasoning_part(const Field& part) {
  return is_among(part_type(part), {"thinking", "think", "reasoning", "reasoning_text",
                                    "summary_text", "reasoning.text", "reasoning.summary"});
}

std::string text_of_reasoning(const Field& part) {
  if (part.is_text()) return *part.text();
  if (part.is_list()) return joined_reasoning(part.items());
  if (!part.is_object()) return "";
  for (const char* name : {"thinking", "think", "text", "reasoning", "content", "summary"}) {
    if (std::string text = text_of_reasoning(part[name]); !text.empty()) return text;
  }
  // Another server's signature may be long, and is never read.
  const Field signature = part["signature"];
  return signature.text_start().starts_with(kSignatureMark) ? hidden_in(*signature.text()) : "";
}

std::optional<std::string> reasoning_of(const Field& message) {
  std::vector<Field> parts = parts_in(message["content"]);
  std::erase_if(parts, [](const Field& part) { return !is_reasoning_part(part); });
  if (std::string text = joined_reasoning(parts); !text.empty()) return text;
  bool given = !parts.empty();
  // LiteLLM keeps what it does not know of a provider's reply in an object of its own.
  for (const Field& holder : {message, message["provider_specific_fields"]}) {
    if (!holder.is_object()) continue;
    for (const char* name : {"reasoning_content", "reasoning", "reasoning_text", "thinking",
                             "thinking_blocks", "reasoning_details", "reasoning_items"}) {
      if (std::string text = text_of_reasoning(holder[name]); !text.empty()) return text;
      given = given || holder[name].is_text();
    }
  }
  return given ? std::optional<std::string>("") : std::nullopt;
}

}  // namespace tokspur
