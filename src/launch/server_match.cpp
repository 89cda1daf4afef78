#include "launch/server_match.h"

#include "base/error.h"
#include "base/format.h"
#include "hub/hub.h"
#include "runtime/model_flags.h"

namespace tokspur {
namespace {

// Empty if it is not on this machine.
std::filesystem::path local_model(const std::string& name) {
  HubSettings settings = HubSettings::from_environment();
  settings.offline = true;
  try {
    return resolve_model(name, settings);
  } catch (const Error&) {
    return {};
  }
}

// What the server has in place of what `flag` asks for, or nothing if it meets the flag.
std::optional<std::string> difference_in(const std::string& flag, const FoundServer& server,
                                         const LaunchOptions& options) {
  const auto unless = [](bool met, const std::string& actual) {
    return met ? std::nullopt : std::optional(actual);
  };
  const auto same = [&](const std::filesystem::path& model) {
    const auto wanted = model_flags(options.model, model);
    return server.flags.contains(flag) && server.flags.at(flag) == wanted.at(flag);
  };
  const ModelOptions& model = options.model;
  if (flag == "--model") {
    const std::filesystem::path path = local_model(model.model);
    return unless(path.empty() ? model.model == server.model : same(path),
                  "the model " + server.model);
  }
  if (flag == "--context") {
    return unless(model.context <= server.context, formatted("a context of {}", server.context));
  }
  if (flag == "--device") {
    const char* wanted = model.device == DeviceChoice::cpu ? "cpu" : "gpu";
    return unless(model.device == DeviceChoice::automatic || server.device == wanted,
                  "another --device");
  }
  if (flag == "--thinking-budget") {
    return unless(options.model.thinking.budget == server.thinking_budget, "another " + flag);
  }
  return unless(server.flags.contains(flag) && same({}), "another " + flag);
}

}  // namespace

void require_flags_met(const FoundServer& server, const LaunchOptions& options) {
  std::string differences;
  for (const std::string& flag : options.given) {
    if (flag == "--host" || flag == "--port" || flag == "--api-key" || flag == "--effort") continue;
    if (const auto actual = difference_in(flag, server, options)) {
      differences += formatted("{}{} (it has {})", differences.empty() ? "" : ", ", flag, *actual);
    }
  }
  if (differences.empty()) return;
  throw Error(formatted(
      "the server that is running at {} does not meet {}. Leave that out to use this server, stop "
      "it, or give --port 0 to start another beside it",
      server.url, differences));
}

void require_expected_device(const FoundServer& server, const LaunchOptions& options) {
  if (server.device != "cpu" || server.fallback.empty() ||
      options.model.device == DeviceChoice::cpu)
    return;
  throw Error(formatted(
      "{} is on the CPU, which is far slower than this machine's GPU ({}). To use it there, give "
      "--device cpu",
      server.model, server.fallback));
}

}  // namespace tokspur
