// A request's tools. The model sees each as a function, whatever form the client gave it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "chat/conversation.h"
#include "server/json.h"

namespace tokspur {

enum class ToolForm : uint8_t {
  function,
  free_text,  // a function whose one argument, `input`, holds the text
  search,     // the client's own search for more tools
};

// A tool as the client knows it.
struct ClientTool {
  std::string name;
  std::string space;  // its namespace, or empty
  ToolForm form = ToolForm::function;

  std::string name_for_model() const { return space.empty() ? name : space + "__" + name; }
};

class Toolbox {
 public:
  // A name that is already there keeps its first definition. Returns the one that holds.
  const Tool& add(ClientTool original, Tool tool);

  // A history can change the tools. A new definition replaces the old one where that stands.
  const Tool& redefine(ClientTool original, Tool tool);
  // A withdrawn tool stays in the prompt, whose head is then unchanged, but cannot be called. Each
  // returns what tells the model of the change, or nothing if there is none.
  std::string withdraw(const std::string& name);
  std::string offer(const std::string& name);
  bool is_withdrawn(const std::string& name) const { return withdrawn_.contains(name); }

  // A tool that only a vendor's own servers can run. The model is not shown it.
  void add_hosted(const Field& tool);
  // The first of those, if the request has no other kind.
  std::optional<Field> only_hosted() const { return tools_.empty() ? hosted_ : std::nullopt; }

  const std::vector<Tool>& tools() const { return tools_; }
  // Both by the name that the model sees. A name that is not there gives null, or a plain function.
  const Tool* find(const std::string& name) const;
  ClientTool original(const std::string& name) const;

 private:
  std::vector<Tool> tools_;
  std::vector<ClientTool> originals_;
  std::unordered_map<std::string, size_t> indices_;
  std::set<std::string> withdrawn_;
  std::optional<Field> hosted_;
};

// `name` is the field that gives the tool's type or name. A model that was asked without the tool
// would invent its results.
[[noreturn]] void refuse_hosted_tool(const Field& name);

// What a message says to bring a deferred tool to the model's notice.
std::string tool_announcement(const Tool& tool);

// `grammar` has a syntax and a definition, or is absent. The model is shown it, but not held to it.
Tool free_text_tool(std::string_view name, std::string description, const Field& grammar);
std::string free_text_arguments(std::string_view input);

// Takes a free-text call's input out of its arguments, as they arrive.
class FreeTextReader {
 public:
  // Each returns what it adds to the input. The second is for a call that has ended whole.
  std::string push(std::string_view arguments);
  std::string finish();

  const std::string& input() const { return input_; }

 private:
  std::string arguments_;
  size_t decoded_ = 0;  // up to where, once the string has opened
  std::string input_;
};

}  // namespace tokspur
