#include "api/messages_request.h"

#include <algorithm>
#include <charconv>

#include "api/history.h"
#include "base/format.h"
#include "text/utf8.h"

namespace tokspur {
namespace {

// The version of the format. Hexadecimal bytes follow.
constexpr std::string_view kSignatureMark = "tokspur1";
// Claude Code opens its system text with this line, which differs between conversations.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";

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

// A string stands for one text block.
std::vector<Field> blocks_of(const Field& content) {
  if (content.is_text()) return {content};
  if (content.given() && !content.is_list()) content.refuse("must be a string or a list of blocks");
  return content.items();
}

std::string block_type(const Field& block) {
  return block.is_text() ? "text" : *block["type"].required().text();
}

std::string text_of_block(const Field& block, const Toolbox& tools);

std::string text_of_blocks(const Field& content, const Toolbox& tools) {
  std::string text;
  for (const Field& block : blocks_of(content)) append_part(text, text_of_block(block, tools));
  return text;
}

// A document or a search result.
std::string text_of_source(const Field& block, const Toolbox& tools) {
  refuse_unless(block["citations"]["enabled"], {"false"});
  std::string text = block["title"].text().value_or("");
  append_part(text, block["context"].text().value_or(""));
  const Field source = block["source"];
  if (source.is_text()) {
    append_part(text, *source.text());
    append_part(text, text_of_blocks(block["content"], tools));
  } else if (const auto type = source["type"].required().text(); type == "text") {
    append_part(text, *source["data"].required().text());
  } else {
    append_part(text,
                type == "content" ? text_of_blocks(source["content"], tools) : kAttachmentNote);
  }
  return text;
}

std::string text_of_block(const Field& block, const Toolbox& tools) {
  if (block.is_text()) return *block.text();
  const std::string type = block_type(block);
  if (type == "text") return *block["text"].required().text();
  if (type == "image") return kImageNote;
  if (type == "container_upload" || type == "browser_state") return kAttachmentNote;
  if (type == "document" || type == "search_result") return text_of_source(block, tools);
  if (type == "compaction") return block["content"].text().value_or("");
  if (type == "tool_reference") {
    const std::string name = *block["tool_name"].required().text();
    const Tool* tool = tools.find(name);
    return tool != nullptr && tool->deferred ? tool_announcement(*tool) : "Tool: " + name;
  }
  // What only another server can read, in a conversation that began there.
  if (type == "redacted_thinking" || type.ends_with("_tool_use") ||
      type.ends_with("_tool_result")) {
    return "";
  }
  block["type"].refuse(formatted("'{}' is not supported here", type.substr(0, 60)));
}

void read_reply_block(const Field& block, const Toolbox& tools, Message& reply) {
  const std::string type = block_type(block);
  if (type == "thinking") {
    std::string reasoning = block["thinking"].text().value_or("");
    if (reasoning.empty()) reasoning = hidden_in(block["signature"].text().value_or(""));
    reply.reasoning = reply.reasoning.value_or("") + reasoning;
  } else if (type == "tool_use") {
    reply.calls.push_back({.id = *block["id"].required().text(),
                           .name = *block["name"].required().text(),
                           .arguments = block["input"].json()});
  } else {
    reply.text += text_of_block(block, tools);
  }
}

Message read_tool_result(const Field& block, const Toolbox& tools) {
  const bool failed = block["is_error"].flag().value_or(false);
  return {.role = Role::tool,
          .text = (failed ? "Error: " : "") + text_of_blocks(block["content"], tools),
          .call_id = *block["tool_use_id"].required().text()};
}

// Messages of one role in a row make one turn.
void read_turn(const Field& turn, const Toolbox& tools, std::vector<Message>& messages) {
  const Role role = *find_role(turn["role"].one_of({"user", "assistant", "system"}));
  const std::vector<Field> blocks = blocks_of(turn["content"].required());
  if (blocks.empty()) open_message(messages, role);
  for (const Field& block : blocks) {
    if (role == Role::assistant) {
      read_reply_block(block, tools, open_message(messages, role));
    } else if (block_type(block) == "tool_result") {
      messages.push_back(read_tool_result(block, tools));
    } else {
      append_part(open_message(messages, role).text, text_of_block(block, tools));
    }
  }
}

std::string read_system_text(const Field& system) {
  std::string text;
  for (const Field& block : blocks_of(system)) {
    std::string part = text_of_block(block, {});
    if (part.starts_with(kBillingLine))
      part.erase(0, part.find_first_not_of("\r\n", part.find('\n')));
    append_part(text, part);
  }
  return text;
}

// Tools that Anthropic's servers would run are left out. Those that the client runs, but whose
// schemas only Claude knows, are refused.
bool is_plain_tool(const Field& tool) {
  const std::string type = tool["type"].text().value_or("custom");
  for (const char* family : {"bash_", "text_editor_", "computer_", "browser_", "memory_"}) {
    if (type.starts_with(family)) {
      tool["type"].refuse(formatted("'{}' is not supported: give the tool an input_schema instead",
                                    type.substr(0, 60)));
    }
  }
  return type == "custom";
}

Toolbox read_messages_tools(const std::vector<Field>& fields) {
  const auto is_deferred = [](const Field& tool) {
    return tool["defer_loading"].flag().value_or(false);
  };
  // Without a tool of the client's to search for them, deferred tools could never be found.
  const bool findable =
      std::none_of(fields.begin(), fields.end(),
                   [](const Field& tool) {
                     return tool["type"].text().value_or("").starts_with("tool_search");
                   }) &&
      !std::all_of(fields.begin(), fields.end(), is_deferred);
  Toolbox tools;
  for (const Field& field : fields) {
    if (!is_plain_tool(field)) continue;
    std::string description = field["description"].text().value_or("");
    for (const Field& example : field["input_examples"].items()) {
      append_part(description, "Example input: " + example.json());
    }
    const std::string name = *field["name"].required().text();
    Tool tool = make_tool(name, description, field["input_schema"].object_json());
    tool.strict = field["strict"].flag().value_or(false);
    tool.deferred = findable && is_deferred(field);
    tools.add({.name = name}, std::move(tool));
  }
  return tools;
}

void read_messages_choice(const Field& choice, ChatAsk& ask) {
  if (!choice.given()) return;
  const std::string type = choice["type"].one_of({"auto", "any", "tool", "none"});
  ask.one_call = type == "tool" || choice["disable_parallel_tool_use"].flag().value_or(false);
  if (type == "none") ask.demands.tool_choice = ToolChoice::none;
  if (type == "any" || type == "tool") ask.demands.tool_choice = ToolChoice::required;
  if (type == "tool") ask.demands.allowed_tools = {*choice["name"].required().text()};
}

}  // namespace

ChatAsk read_messages_ask(const Field& body) {
  for (const char* name : {"container", "compaction", "thread"}) refuse_unless(body[name], {});
  refuse_unless(body["mcp_servers"], {"[]"});

  ChatAsk ask = {.tools = read_messages_tools(body["tools"].items())};
  read_messages_choice(body["tool_choice"], ask);
  ask.conversation.thinking = false;  // the protocol's default
  read_thinking_switch(body["thinking"], ask);
  read_effort(body["output_config"]["effort"], ask);
  const Field format = body["output_config"]["format"].given() ? body["output_config"]["format"]
                                                               : body["output_format"];
  read_output_format(format, format, ask);

  std::vector<Message>& messages = ask.conversation.messages;
  const std::vector<Field> turns = body["messages"].required().items();
  if (turns.empty()) body["messages"].refuse("must hold at least one message");
  if (std::string system = read_system_text(body["system"]); !system.empty()) {
    messages.push_back({.role = Role::system, .text = std::move(system)});
  }
  for (const Field& turn : turns) read_turn(turn, ask.tools, messages);
  if (messages.back().role == Role::assistant && messages.back().calls.empty()) {
    ask.conversation.ending = PromptEnding::continue_last;
  }
  return ask;
}

std::string thinking_signature(std::string_view hidden) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string signature(kSignatureMark);
  for (const char byte : hidden) {
    signature += {kDigits[static_cast<uint8_t>(byte) >> 4], kDigits[byte & 15]};
  }
  return signature;
}

}  // namespace tokspur
