#include "api/responses_request.h"

#include <algorithm>

#include "api/history.h"
#include "api/openai.h"
#include "base/format.h"

namespace tokspur {
namespace {

constexpr const char* kSearchToolName = "tool_search";

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::count(names.begin(), names.end(), name) > 0;
}

ClientTool named_tool(const Field& field) {
  return {.name = *field["name"].required().text(),
          .space = field["namespace"].text().value_or("")};
}

// Adds the tools of one list to a toolbox.
class ToolListReader {
 public:
  // `deferred` is for a list inside the history, which is announced where it stands.
  ToolListReader(Toolbox& tools, bool deferred) : tools_(tools), deferred_(deferred) {}

  // Returns the announcement.
  std::string read(const Field& list) {
    const std::vector<Field> fields = list.items();
    findable_ = std::any_of(fields.begin(), fields.end(), is_client_search);
    for (const Field& field : fields) read_tool(field, "", "");
    return announcement_;
  }

 private:
  static bool is_client_search(const Field& field) {
    return field["type"].text() == "tool_search" && field["execution"].text() == "client";
  }

  // Tools that OpenAI's servers would run are left out. Those that the client runs, but whose
  // schemas only OpenAI's models know, are refused.
  void read_tool(const Field& field, const std::string& space, std::string description) {
    const std::string type = *field["type"].required().text();
    if (is_among(type,
                 {"local_shell", "shell", "apply_patch", "computer", "computer_use_preview"})) {
      field["type"].refuse(formatted("'{}' is not supported: declare a function instead", type));
    }
    const bool searches = is_client_search(field);
    if (!searches && !is_among(type, {"function", "custom", "namespace"})) return;
    append_part(description, field["description"].text().value_or(""));
    const std::string name = searches ? kSearchToolName : *field["name"].required().text();
    if (type == "namespace") {
      // Its description goes with its first tool.
      for (const Field& inner : field["tools"].items()) {
        read_tool(inner, name, std::exchange(description, {}));
      }
      return;
    }
    ClientTool original = {name, space, searches ? ToolForm::search : ToolForm::function};
    Tool tool;
    if (type == "custom") {
      original.form = ToolForm::free_text;
      tool = free_text_tool(original.name_for_model(), description, field["format"]);
    } else {
      tool = make_tool(original.name_for_model(), description, field["parameters"].object_json());
      tool.strict = field["strict"].flag().value_or(false);
    }
    tool.deferred = deferred_ || (findable_ && field["defer_loading"].flag().value_or(false));
    append_part(announcement_, tool_announcement(tools_.add(std::move(original), std::move(tool))));
  }

  Toolbox& tools_;
  bool deferred_;
  bool findable_ = false;
  std::string announcement_;
};

std::string text_of_item_part(const Field& part) {
  if (part.is_text()) return *part.text();
  const std::string type =
      part["type"].one_of({"input_text", "output_text", "text", "reasoning_text", "summary_text",
                           "refusal", "input_image", "input_file", "input_audio", "input_video"});
  if (type.ends_with("text")) return *part["text"].required().text();
  if (type == "refusal") return *part["refusal"].required().text();
  return type == "input_image" ? kImageNote : kAttachmentNote;
}

std::string text_of_item(const Field& content) {
  if (content.is_text()) return *content.text();
  if (content.given() && !content.is_list()) content.refuse("must be a string or a list of parts");
  std::string text;
  for (const Field& part : content.items()) append_part(text, text_of_item_part(part));
  return text;
}

// A reply comes back as several items: its reasoning, its text and each call. They make one
// message.
void read_message_item(const Field& item, std::vector<Message>& messages) {
  const Role role = *find_role(item["role"].one_of({"user", "assistant", "system", "developer"}));
  const bool same_reply = role == Role::assistant && !messages.empty() &&
                          messages.back().role == role &&
                          (messages.back().text.empty() || !messages.back().calls.empty());
  if (!same_reply) messages.push_back({.role = role});
  messages.back().text += text_of_item(item["content"].required());
}

void read_reasoning_item(const Field& item, std::vector<Message>& messages) {
  std::string reasoning = text_of_item(item["content"]);
  if (reasoning.empty()) reasoning = text_of_item(item["summary"]);
  if (reasoning.empty()) return;
  if (const Message& last = open_message(messages, Role::assistant);
      !last.text.empty() || !last.calls.empty()) {
    messages.push_back({.role = Role::assistant});
  }
  if (!messages.back().reasoning) messages.back().reasoning.emplace();
  append_part(*messages.back().reasoning, reasoning);
}

ToolCall read_call_item(const Field& item, std::string_view type) {
  const Field arguments = item["arguments"];
  ToolCall call = {
      .id = item["call_id"].text().value_or(""),
      .name = type == "tool_search_call" ? kSearchToolName : named_tool(item).name_for_model(),
      .arguments = arguments.is_text() ? *arguments.text() : arguments.json()};
  if (type == "custom_tool_call") {
    call.arguments = free_text_arguments(item["input"].text().value_or(""));
  }
  return call;
}

void read_item(const Field& item, ChatAsk& ask) {
  std::vector<Message>& messages = ask.conversation.messages;
  const auto add_result = [&](std::string text) {
    messages.push_back({.role = Role::tool,
                        .text = std::move(text),
                        .call_id = item["call_id"].text().value_or("")});
  };
  const auto announcement = [&] {
    return ToolListReader(ask.tools, !ask.tools.tools().empty()).read(item["tools"]);
  };
  const std::string type = item["type"].text().value_or("message");
  if (type == "message") {
    read_message_item(item, messages);
  } else if (type == "reasoning") {
    read_reasoning_item(item, messages);
  } else if (is_among(type, {"function_call", "custom_tool_call", "tool_search_call"})) {
    open_message(messages, Role::assistant).calls.push_back(read_call_item(item, type));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    add_result(text_of_item(item["output"]));
  } else if (type == "tool_search_output") {
    add_result(announcement());
  } else if (type == "additional_tools") {
    // The first tools of all go to the prompt's head, which also says how to call them.
    const bool first = ask.tools.tools().empty();
    const std::string text = announcement();
    if (!first) messages.push_back({.role = Role::developer, .text = text});
  } else if (!is_among(type, {"web_search_call", "file_search_call", "code_interpreter_call",
                              "image_generation_call", "mcp_call", "mcp_list_tools"})) {
    // Those are another server's own work, in a conversation that began there.
    item["type"].refuse(formatted("'{}' is not supported", type.substr(0, 60)));
  }
}

void refuse_stored_state(const Field& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (body[name].given()) {
      body[name].refuse("is not supported: nothing is stored, so send the whole history as input");
    }
  }
  refuse_unless(body["background"], {"false"});
}

void read_reasoning_fields(const Field& reasoning, ChatAsk& ask) {
  read_effort(reasoning["effort"], ask);
  refuse_unless(reasoning["mode"], {"\"standard\""});
  if (reasoning["context"].text() != "current_turn") return;
  bool earlier = false;
  std::vector<Message>& messages = ask.conversation.messages;
  for (size_t i = messages.size(); i-- > 0;) {
    if (earlier) messages[i].reasoning.reset();
    earlier = earlier || messages[i].role == Role::user;
  }
}

}  // namespace

ChatAsk read_responses_ask(const Field& body) {
  refuse_stored_state(body);
  refuse_unless(body["moderation"], {});
  refuse_unless(body["top_logprobs"], {"0"});
  for (const Field& extra : body["include"].items()) {
    if (extra.text() == "message.output_text.logprobs") {
      extra.refuse("asks for log-probabilities, which only Chat Completions gives");
    }
  }

  ChatAsk ask;
  ToolListReader(ask.tools, false).read(body["tools"]);
  std::vector<Message>& messages = ask.conversation.messages;
  if (std::string text = body["instructions"].text().value_or(""); !text.empty()) {
    messages.push_back({.role = Role::system, .text = std::move(text)});
  }
  const Field input = body["input"];
  if (input.is_text()) {
    messages.push_back({.role = Role::user, .text = *input.text()});
  } else {
    for (const Field& item : input.items()) read_item(item, ask);
  }
  if (messages.empty()) input.refuse("must hold at least one message");

  const Field choice = body["tool_choice"];
  read_openai_choice(
      body, choice, [](const Field& tool) { return named_tool(tool).name_for_model(); }, ask);
  read_reasoning_fields(body["reasoning"], ask);
  read_thinking_budget(body["thinking_budget"], ask);
  read_verbosity(body["text"]["verbosity"], ask);
  read_output_format(body["text"]["format"], body["text"]["format"], ask);
  return ask;
}

}  // namespace tokspur
