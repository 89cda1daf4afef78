// What a tool call means, whatever a client has done to its spelling.
#pragma once

#include <map>
#include <span>
#include <string>

#include "chat/conversation.h"
#include "jinja/value.h"

namespace tokspur {

class CallMeanings {
 public:
  // `tools` must outlive this.
  explicit CallMeanings(std::span<const Tool> tools) : tools_(tools) {}

  // The same for two calls that differ only in their ids, the order of keys, JSON's spacing and
  // escapes, the spelling of numbers, and arguments that have their schema's default.
  std::string of(const ToolCall& call);

 private:
  const jinja::Value& parameters_of(const std::string& name);

  std::span<const Tool> tools_;
  std::map<std::string, jinja::Value> parameters_;  // parsed when first needed
};

}  // namespace tokspur
