// The real server over the real model, but with replies that a test dictates.
//
//     steered_server MODEL FOLDER
//
// Each turn writes its prompt's token ids to FOLDER/prompt, and replies with those in FOLDER/reply
// and then the end of the turn. Without that file, the turn ends at once and reads nothing.
#include <filesystem>
#include <fstream>
#include <iterator>

#include "backend/cpu/cpu_backend.h"
#include "base/log.h"
#include "engine/engine.h"
#include "engine/model_runner.h"
#include "runtime/status.h"
#include "server/api.h"
#include "server/http/server.h"

namespace tokspur {
namespace {

// Puts the next dictated token in the place of each that is drawn.
class Steering final : public TokenFilter {
 public:
  explicit Steering(std::vector<Token> reply) : reply_(std::move(reply)) {}

  bool binds() const override { return false; }
  bool allows(Token /*token*/) override { return true; }
  std::span<const uint64_t> mask() override { return {}; }
  SettledToken settle(Token /*drawn*/) override { return {reply_.at(next_++)}; }

 private:
  std::vector<Token> reply_;
  size_t next_ = 0;
};

class SteeredRunner final : public Runner {
 public:
  SteeredRunner(ModelRunner& real, Token end, std::filesystem::path folder)
      : real_(real), end_(end), folder_(std::move(folder)) {}

  SchedulerLimits limits() const override { return real_.limits(); }
  void finish(ActiveRequest& request) override { real_.finish(request); }

  double run(const Step& step, Requests requests) override {
    ActiveRequest& request = *requests.front();
    return request.live || steer(request) ? real_.run(step, requests) : 1;
  }

  void idle(const std::function<bool()>& interrupted) override {
    real_.idle(interrupted);
    if (!rested_ && !interrupted()) log_line("nothing left to do");
    rested_ = true;
  }

 private:
  // Returns false if it has ended the request.
  bool steer(ActiveRequest& active) {
    const Request& request = active.request();
    std::ofstream prompt(folder_ / "prompt");
    for (const Token token : request.prompt) prompt << token << ' ';
    prompt.close();
    if (request.constraints.tool_choice == ToolChoice::none) log_line("calls are forbidden");
    rested_ = false;

    std::ifstream file(folder_ / "reply");
    if (!file) return active.deliver({.token = end_});
    std::vector<Token> reply(std::istream_iterator<Token>(file), {});
    reply.push_back(end_);
    active.sampler.emplace(Sampling{.temperature = 0}, request.prompt, std::span<const Token>(),
                           &steering_.emplace(std::move(reply)));
    return true;
  }

  ModelRunner& real_;
  std::optional<Steering> steering_;
  Token end_;
  std::filesystem::path folder_;
  bool rested_ = true;
};

void serve_steered(const char* path, const char* folder) {
  const ModelFiles files(path);
  const ServedModel served = describe_model(files);
  Ledger ledger;
  const std::unique_ptr<Backend> backend = make_cpu_backend(ledger, {.threads = 1});
  Model model(*backend, files);
  ModelRunner real(model, served, ledger, {.parallel = 1, .speculation = {.host_ledger = &ledger}});
  SteeredRunner runner(real, *served.tokenizer.find("<|im_end|>"), folder);
  Engine engine(served, runner, log_line);
  const Service service = {engine, {}, [&] { return RuntimeStatus{.cache = real.status()}; }};
  Server server({.port = 0});
  const auto handler = [&](const ApiRequest& request, Responder& responder) {
    answer_request(service, request, responder);
  };
  server.start(handler);
  log_line("serving dictated replies at " + server.url());
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace
}  // namespace tokspur

int main(int count, char** arguments) {
  if (count != 3) return 2;
  tokspur::serve_steered(arguments[1], arguments[2]);
}
