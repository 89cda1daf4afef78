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

// After each token, it replaces the sampler with one that can only give the next.
class Steering final : public OutputStream {
 public:
  Steering(std::vector<Token> reply, OutputStream& sink) : reply_(std::move(reply)), sink_(sink) {
    aim();
  }

  Sampler& sampler() { return *sampler_; }

  void reused(size_t tokens) override { sink_.reused(tokens); }
  void missed(const Miss& miss) override { sink_.missed(miss); }
  void speculated(const AcceptanceStats& acceptance) override { sink_.speculated(acceptance); }
  bool cancelled() const override { return sink_.cancelled(); }
  bool take(SampledToken token) override {
    if (next_ < reply_.size()) aim();
    return sink_.take(std::move(token));
  }

 private:
  void aim() {
    Sampling sampling;
    sampling.temperature = 0;
    sampling.logit_bias = {{reply_[next_++], 1e6F}};
    sampler_.emplace(sampling, std::span<const Token>(), std::span<const Token>());
  }

  std::vector<Token> reply_;
  size_t next_ = 0;
  OutputStream& sink_;
  std::optional<Sampler> sampler_;
};

class SteeredRunner final : public Runner {
 public:
  SteeredRunner(ModelRunner& source, Token end, std::filesystem::path folder)
      : source_(source), end_(end), folder_(std::move(folder)) {}

  void generate(const Request& request, Sampler& /*sampler*/, OutputStream& sink) override {
    std::ofstream prompt(folder_ / "prompt");
    for (const Token token : request.prompt) prompt << token << ' ';
    prompt.close();
    if (request.constraints.tool_choice == ToolChoice::none) log_line("calls are forbidden");
    rested_ = false;

    std::ifstream file(folder_ / "reply");
    if (!file) {
      sink.take({.token = end_});
      return;
    }
    std::vector<Token> reply(std::istream_iterator<Token>(file), {});
    reply.push_back(end_);
    Steering steering(std::move(reply), sink);
    source_.generate(request, steering.sampler(), steering);
  }

  void idle(const std::function<bool()>& interrupted) override {
    source_.idle(interrupted);
    if (!rested_ && !interrupted()) log_line("nothing left to do");
    rested_ = true;
  }

 private:
  ModelRunner& source_;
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
  ModelRunner real(model, served, ledger, nullptr, {.host_ledger = &ledger});
  SteeredRunner source(real, *served.tokenizer.find("<|im_end|>"), folder);
  Engine engine(served, source, log_line);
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
