#include "chat/tool_prompts.h"

#include "base/format.h"
#include "chat/call_reader.h"
#include "jinja/json.h"

namespace tokspur {
namespace {

constexpr std::string_view kBlocksInstruction =
    "To use a tool, write a block of this form, and one more for each further call:\n"
    "<tool_call>\n{\"name\": \"TOOL_NAME\", \"arguments\": {\"ARGUMENT_NAME\": \"VALUE\"}}\n"
    "</tool_call>";
// SmolLM2-1.7B is sensitive to this wording: with others, it calls a tool for every question.
constexpr std::string_view kListInstruction =
    "If the request needs tools, make one or more calls in this format:\n"
    "<tool_call>[\n{\"name\": \"func_name1\", \"arguments\": {\"argument1\": \"value1\"}},\n"
    "... (more calls if needed)\n]</tool_call>\n"
    "If none of the tools is relevant to the request, make no call, and answer in plain text.";

void append_json_call(jinja::Text& text, const Turn::Call& call, std::string_view key) {
  text.append("{\"name\": ");
  jinja::append_json(text, jinja::Value::string(call.name));
  text.append(formatted(", \"{}\": ", key));
  jinja::append_json(text, call.arguments);
  text.append("}");
}

void append_call_list(jinja::Text& text, std::span<const Turn::Call> calls) {
  text.append(formatted("{}{}[", text.empty() ? "" : "\n", kCallOpen));
  for (const Turn::Call& call : calls) {
    if (&call != calls.data()) text.append(", ");
    append_json_call(text, call, "arguments");
  }
  text.append(formatted("]{}", kCallClose));
}

void append_xml_call(jinja::Text& text, const Turn::Call& call) {
  text.append(kFunctionOpen);
  text.append(call.name);
  text.append(">\n");
  for (const auto& [key, value] : call.arguments.mapping().entries()) {
    text.append(kParameterOpen);
    text.append(key.text());
    text.append(">\n");
    if (value.is(jinja::Kind::string)) {
      text.append(value.text());
    } else {
      jinja::append_json(text, value);
    }
    text.append(formatted("\n{}\n", kParameterClose));
  }
  text.append(kFunctionClose);
}

}  // namespace

jinja::Text tools_prompt(const jinja::Values& tools, ToolPromptStyle style) {
  jinja::Text text;
  if (!tools.empty()) {
    text.append("You have access to the following tools:\n<tools>");
    jinja::append_json(text, jinja::Value::sequence(tools));
    text.append("</tools>\n\n");
  }
  text.append(style == ToolPromptStyle::list ? kListInstruction : kBlocksInstruction);
  return text;
}

jinja::Text result_prompt(const jinja::Text& result, ToolPromptStyle style) {
  jinja::Text text;
  text.append(style == ToolPromptStyle::list ? "The tool returned:\n" : "<tool_response>\n");
  text.append(result);
  if (style == ToolPromptStyle::blocks) text.append("\n</tool_response>");
  return text;
}

void append_calls(jinja::Text& text, std::span<const Turn::Call> calls, ToolFormatKind dialect,
                  ToolPromptStyle style) {
  if (style == ToolPromptStyle::list && !calls.empty()) return append_call_list(text, calls);
  for (const Turn::Call& call : calls) {
    if (!text.empty()) text.append("\n");
    if (dialect == ToolFormatKind::llama) {
      append_json_call(text, call, "parameters");
      continue;
    }
    text.append(formatted("{}\n", kCallOpen));
    if (dialect == ToolFormatKind::xml) {
      append_xml_call(text, call);
    } else {
      append_json_call(text, call, "arguments");
    }
    text.append(formatted("\n{}", kCallClose));
  }
}

}  // namespace tokspur
