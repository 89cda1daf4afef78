// The text about tools that we write where a template lacks it.
#pragma once

#include <cstdint>
#include <span>

#include "chat/reply.h"
#include "chat/turns.h"

namespace tokspur {

// A model whose vocabulary has <tool_call> was trained on a block for each call, and on results in
// <tool_response>. Others get SmolLM2's form: one block that holds a list of calls, and results
// after a plain sentence. Shown a block for each call, SmolLM2-1.7B never makes a second, and shown
// <tool_response>, it writes that tag itself.
enum class ToolPromptStyle : uint8_t { blocks, list };

// Lists `tools`, if there are any, and says how to write calls in the JSON format.
jinja::Text tools_prompt(const jinja::Values& tools, ToolPromptStyle style);

// Writes calls after an assistant's words, as the model would have.
void append_calls(jinja::Text& text, std::span<const Turn::Call> calls, const ToolFormat& format,
                  ToolPromptStyle style);

// A tool's result, as the text of a user message.
jinja::Text result_prompt(const jinja::Text& result, ToolPromptStyle style);

}  // namespace tokspur
