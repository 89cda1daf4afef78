#include "chat/family_template.h"

#include <string_view>

namespace tokspur {
namespace {

// Calls and results are left to the renderer, which writes what a template lacks.
constexpr std::string_view kLlamaTemplate = R"(
{{- bos_token }}
{%- for message in messages %}
  {{- '<|start_header_id|>' ~ message.role ~ '<|end_header_id|>\n\n' }}
  {{- message.content | trim ~ '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %})";

// The macros that it calls come from the parts below.
constexpr std::string_view kChatMlTemplate = R"(
{%- set rules = messages[0].content if messages[0].role == 'system' else none %}
{%- if tools %}
  {{- '<|im_start|>system\n# Tools\n\nThese functions can be called:\n\n<tools>\n' }}
  {%- for tool in tools %}{{ tool | tojson ~ '\n' }}{% endfor %}
  {{- '</tools>\n\nWrite each call in this form, after any other text:\n\n' }}
  {{- write_call({'name': 'function_name', 'arguments': {'parameter_name': 'value'}}) }}
  {{- ('\n\n' ~ rules if rules else '') ~ '<|im_end|>\n' }}
{%- elif rules is not none %}
  {{- '<|im_start|>system\n' ~ rules ~ '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
  {%- if message.role == 'user' %}
    {{- '<|im_start|>user\n' ~ message.content ~ '<|im_end|>\n' }}
  {%- elif message.role == 'assistant' %}
    {{- '<|im_start|>assistant\n' ~ write_thought(message) ~ message.content }}
    {%- for item in message.tool_calls %}
      {{- (gap if message.content else '') if loop.first else '\n' }}
      {{- write_call(item.function) }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
  {%- elif message.role == 'tool' %}
    {%- if loop.first or loop.previtem.role != 'tool' %}{{ '<|im_start|>user' }}{% endif %}
    {{- '\n<tool_response>\n' ~ message.content ~ '\n</tool_response>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}{{ '<|im_end|>\n' }}{% endif %}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' ~ open_reply() }}{% endif %})";

constexpr std::string_view kPlainChatMlTemplate = R"(
{%- for message in messages %}
  {{- '<|im_start|>' ~ message.role ~ '\n' ~ message.content ~ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";

constexpr std::string_view kJsonCallMacro = R"(
{%- set gap = '\n' %}
{%- macro write_call(function) %}
  {{- '<tool_call>\n{"name": ' ~ function.name | tojson }}
  {{- ', "arguments": ' ~ function.arguments | tojson ~ '}\n</tool_call>' }}
{%- endmacro %})";

constexpr std::string_view kXmlCallMacro = R"(
{%- set gap = '\n\n' %}
{%- macro write_call(function) %}
  {{- '<tool_call>\n<function=' ~ function.name ~ '>\n' }}
  {%- for key, value in function.arguments | items %}
    {{- '<parameter=' ~ key ~ '>\n' }}
    {{- (value if value is string else value | tojson) ~ '\n</parameter>\n' }}
  {%- endfor %}
  {{- '</function>\n</tool_call>' }}
{%- endmacro %})";

constexpr std::string_view kNoThinkingMacros = R"(
{%- macro write_thought(message) %}{% endmacro %}
{%- macro open_reply() %}{% endmacro %})";

// Every earlier think block is kept, which keeps the cached prefix too.
constexpr std::string_view kThinkingMacros = R"(
{%- macro write_thought(message) %}
  {{- '<think>\n' ~ message.reasoning_content | trim ~ '\n</think>\n\n' }}
{%- endmacro %}
{%- macro open_reply() %}
  {{- write_thought({}) if enable_thinking is false else '<think>\n' }}
{%- endmacro %})";

}  // namespace

std::string family_template(TemplateTraits traits, const Tokenizer& tokenizer) {
  const auto has = [&](std::string_view spelling) { return tokenizer.find(spelling).has_value(); };
  if (traits.plain && has("<|start_header_id|>")) return std::string(kLlamaTemplate);
  if (!has("<|im_start|>")) return "";
  if (traits.plain) return std::string(kPlainChatMlTemplate);
  return std::string(traits.xml_calls ? kXmlCallMacro : kJsonCallMacro)
      .append(traits.thinks ? kThinkingMacros : kNoThinkingMacros)
      .append(kChatMlTemplate);
}

}  // namespace tokspur
