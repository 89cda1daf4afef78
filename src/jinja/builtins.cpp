#include "jinja/builtins.h"

#include <algorithm>

#include "base/format.h"
#include "jinja/bounds.h"

namespace tokspur::jinja {

Parameters::Parameters(const Builtin& builtin, const Arguments& arguments) : arguments_(arguments) {
  if (builtin.parameters == "*") return;
  size_t count = 0;
  size_t used = 0;
  for (std::string_view rest = builtin.parameters; !rest.empty(); ++count) {
    TOKSPUR_ASSERT(count < std::size(values_));
    std::string_view name = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    const bool optional = name.ends_with('?');
    name.remove_suffix(size_t{optional});
    values_[count] = count < arguments.positional.size() ? &arguments.positional[count]
                                                         : arguments.named.find(name);
    if (!has(count) && !optional) fail(formatted("{}() needs '{}'", builtin.name, name));
    used += size_t{has(count)};
  }
  if (used != arguments.positional.size() + arguments.named.entries().size()) {
    fail(formatted("{}() is given an argument that it does not take", builtin.name));
  }
}

int64_t Parameters::whole_or(size_t index, int64_t otherwise) const {
  return is_set(index) ? values_[index]->whole() : otherwise;
}

std::optional<std::string_view> Parameters::view_if_set(size_t index) const {
  return is_set(index) ? std::optional(values_[index]->view()) : std::nullopt;
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

const Builtin& supported(const Builtin* builtin, std::string_view construct,
                         std::string_view name) {
  if (builtin == nullptr) fail(formatted("the {} '{}' is not supported", construct, name));
  return *builtin;
}

}  // namespace tokspur::jinja
