#include "server/toolbox.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

constexpr std::string_view kFreeTextSchema =
    R"({"type":"object","properties":{"input":{"type":"string",)"
    R"("description":"The whole input, as plain text"}},)"
    R"("required":["input"],"additionalProperties":false})";

// Just inside the string of {"input": ", or 0 if the arguments do not start so.
size_t input_start(std::string_view arguments) {
  size_t at = 0;
  for (const std::string_view word : {"{", "\"input\"", ":", "\""}) {
    at = std::min(arguments.size(), arguments.find_first_not_of(" \t\r\n", at));
    if (!arguments.substr(at).starts_with(word)) return 0;
    at += word.size();
  }
  return at;
}

// The length of the start of `rest` that is inside the string and ends in no unfinished escape.
size_t decodable_length(std::string_view rest) {
  size_t at = 0;
  while (at < rest.size() && rest[at] != '"') {
    const std::string_view next = rest.substr(at);
    size_t length = next[0] == '\\' ? 2 : 1;
    if (next.starts_with("\\u")) {
      const bool pair = next.size() > 3 && (next[2] | 0x20) == 'd' && next[3] >= '8';
      length = pair ? 12 : 6;
    }
    if (length > next.size()) break;
    at += length;
  }
  return at;
}

std::optional<std::string> input_member(std::string_view arguments) try {
  return Field::parse(arguments)["input"].text();
} catch (const RequestError&) {
  return std::nullopt;
}

}  // namespace

const Tool& Toolbox::add(ClientTool original, Tool tool) {
  const auto [index, added] = indices_.emplace(tool.name, tools_.size());
  if (added) {
    tools_.push_back(std::move(tool));
    originals_.push_back(std::move(original));
  }
  return tools_[index->second];
}

const Tool& Toolbox::redefine(ClientTool original, Tool tool) {
  const auto index = indices_.find(tool.name);
  if (index == indices_.end()) return add(std::move(original), std::move(tool));
  withdrawn_.erase(tool.name);
  tool.deferred = tools_[index->second].deferred;
  originals_[index->second] = std::move(original);
  tools_[index->second] = std::move(tool);
  return tools_[index->second];
}

std::string Toolbox::withdraw(const std::string& name) {
  if (find(name) == nullptr || !withdrawn_.insert(name).second) return "";
  return formatted("You can no longer call the tool {}.", name);
}

std::string Toolbox::offer(const std::string& name) {
  const Tool* tool = find(name);
  const bool was_withdrawn = withdrawn_.erase(name) > 0;
  return tool != nullptr && (tool->deferred || was_withdrawn) ? tool_announcement(*tool) : "";
}

void Toolbox::add_hosted(const Field& tool) {
  if (!hosted_) hosted_ = tool;
}

const Tool* Toolbox::find(const std::string& name) const {
  const auto index = indices_.find(name);
  return index == indices_.end() ? nullptr : &tools_[index->second];
}

ClientTool Toolbox::original(const std::string& name) const {
  const auto index = indices_.find(name);
  return index == indices_.end() ? ClientTool{.name = name} : originals_[index->second];
}

void refuse_hosted_tool(const Field& name) {
  name.refuse(
      formatted("'{}' is a hosted tool, which cannot run here: this server has no web search, "
                "and runs no other tool either",
                name.text_start()));
}

std::string tool_announcement(const Tool& tool) {
  return "You can now call this tool:\n" + tool.definition;
}

Tool free_text_tool(std::string_view name, std::string description, const Field& grammar) {
  if (const std::optional<std::string> definition = grammar["definition"].text()) {
    description +=
        formatted("{}The input must match this {} grammar:\n{}", description.empty() ? "" : "\n\n",
                  grammar["syntax"].one_of({"lark", "regex"}), *definition);
  }
  Tool tool = make_tool(name, description, kFreeTextSchema);
  tool.strict = true;
  return tool;
}

std::string free_text_arguments(std::string_view input) { return json_text({{"input", input}}); }

std::string FreeTextReader::push(std::string_view arguments) {
  arguments_ += arguments;
  if (decoded_ == 0) decoded_ = input_start(arguments_);
  if (decoded_ == 0) return "";
  const std::string_view rest = std::string_view(arguments_).substr(decoded_);
  const std::string_view piece = rest.substr(0, decodable_length(rest));
  const std::optional<std::string> text = input_member(formatted(R"({{"input":"{}"}})", piece));
  if (!text) return "";
  decoded_ += piece.size();
  input_ += *text;
  return *text;
}

// Arguments of another shape are passed on as they are, for the tool to complain of.
std::string FreeTextReader::finish() {
  const std::string whole = input_member(arguments_).value_or(arguments_);
  if (!whole.starts_with(input_)) return "";
  std::string rest = whole.substr(input_.size());
  input_ = whole;
  return rest;
}

}  // namespace tokspur
