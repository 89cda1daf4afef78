#include "launch/launch.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>

#include "base/at_scope_end.h"
#include "base/descriptor.h"
#include "base/format.h"
#include "base/log.h"
#include "engine/served_model.h"
#include "launch/agent_efforts.h"
#include "launch/server_match.h"
#include "launch/server_probe.h"
#include "launch/user_settings.h"

namespace tokspur {
namespace {

// A temporary folder that only this user can enter.
class PrivateFolder {
 public:
  PrivateFolder() {
    const char* chosen = std::getenv("TMPDIR");
    const auto parent = std::filesystem::absolute(chosen != nullptr && *chosen ? chosen : "/tmp");
    std::string name = (parent / "tokspur-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) throw_errno(parent);
    path_ = name;
  }
  ~PrivateFolder() {
    std::error_code already_gone;
    std::filesystem::remove_all(path_, already_gone);
  }
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  void write(const std::string& name, const std::string& text) const {
    std::ofstream file(path_ / name);
    if (!(file << text).flush()) throw_errno(path_ / name);
  }

 private:
  std::filesystem::path path_;
};

// Meanwhile this process's standard error goes to a file, and the agent has the original.
int run_with_log_diverted(Foreground& foreground, const std::filesystem::path& program,
                          const AgentSetup& setup, const std::filesystem::path& log) {
  const Descriptor file(log, O_WRONLY | O_CREAT | O_APPEND);
  const int original = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3);
  dup2(file.number(), STDERR_FILENO);
  const AtScopeEnd restoring([original] {
    dup2(original, STDERR_FILENO);
    close(original);
  });
  return foreground.run(program, setup.arguments, setup.environment, original);
}

void show_end_of_log(const std::filesystem::path& path) {
  std::deque<std::string> last;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    last.push_back(line);
    if (last.size() > 10) last.pop_front();
  }
  if (!last.empty()) std::fputs("The server's log ended with:\n", stderr);
  for (const std::string& line : last) std::fprintf(stderr, "%s\n", line.c_str());
}

// The address at which this machine reaches a server with these options.
std::string local_url(const ServerOptions& options) {
  std::string host = options.host;
  if (host == "0.0.0.0") host = "127.0.0.1";
  if (host == "::") host = "::1";
  if (host.find(':') != std::string::npos) host = "[" + host + "]";
  return formatted("http://{}:{}", host, options.port);
}

class Launch {
 public:
  explicit Launch(const LaunchOptions& options)
      : agent_(*options.agent), arguments_(options.arguments) {
    const std::optional<std::filesystem::path> found = find_program(agent_.name);
    if (!found) {
      throw Error(formatted("there is no `{}` on PATH. To install {}: {}", agent_.name,
                            agent_.title, agent_.install));
    }
    program_ = *found;
    refuse_other_routes(agent_, arguments_);
  }

  int beside_running_server(const AgentServer& server) const {
    Foreground foreground;
    const PrivateFolder folder;
    const AgentSetup setup = prepare(server, folder);
    return foreground.run(program_, setup.arguments, setup.environment, STDERR_FILENO);
  }

  int beside_own_server(const AgentServer& server) const {
    Foreground foreground;
    const PrivateFolder folder;
    const std::filesystem::path log_path = folder.path() / "server.log";
    log_line(formatted("until {} ends, the server's log is {}", agent_.title, log_path.string()));
    const int status =
        run_with_log_diverted(foreground, program_, prepare(server, folder), log_path);
    if (status > 0 && status < 128) show_end_of_log(log_path);
    return status;
  }

 private:
  AgentSetup prepare(const AgentServer& server, const PrivateFolder& folder) const {
    AgentSetup setup =
        set_up_agent(agent_, server, folder.path(), arguments_, current_environment());
    for (const auto& [name, text] : setup.files) folder.write(name, text);
    log_line(formatted("starting {} with {} at {}, context {}, effort {}", agent_.title,
                       server.model, server.url, server.context, effort_level(server)));
    if (server.context < agent_.useful_context) {
      log_line(formatted("that context is small for {}, which needs about {} tokens to be of use",
                         agent_.title, agent_.useful_context));
    }
    return setup;
  }

  const Agent& agent_;
  const std::vector<std::string>& arguments_;
  std::filesystem::path program_;
};

// The server, with what the user may choose for one agent alone.
AgentServer as_asked(const FoundServer& found, const LaunchOptions& options) {
  require_expected_device(found, options);
  AgentServer server = static_cast<const AgentServer&>(found);
  if (options.given.contains("--effort")) server.effort = options.model.thinking.effort;
  if (options.model.context > 0) server.context = options.model.context;
  return server;
}

}  // namespace

int launch_agent(const LaunchOptions& options, const ServerOptions& address,
                 const std::function<int(const WhileServing&)>& serve) {
  const Launch launch(options);  // first, so that a missing agent shows before a download
  const std::optional<FoundServer> running =
      address.port == 0 ? std::nullopt : find_running_server(local_url(address), address.api_key);
  if (running) {
    require_flags_met(*running, options);
    return launch.beside_running_server(as_asked(*running, options));
  }
  return serve([&](uint16_t port, const ServedModel& model) {
    if (!model.chat) throw Error("an agent needs a model that can chat: " + model.why_no_chat);
    const std::string url = local_url({.host = address.host, .port = port});
    const std::optional<FoundServer> own = find_running_server(url, address.api_key);
    if (!own) throw Error(formatted("the server cannot be reached at {}", url));
    return launch.beside_own_server(as_asked(*own, options));
  });
}

}  // namespace tokspur
