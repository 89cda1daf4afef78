// A ModelRunner whose caches give way when the governor says so, also in the middle of a turn.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "engine/model_runner.h"
#include "memory/governor.h"

namespace tokspur {

class GovernedRunner final : public Runner {
 public:
  GovernedRunner(ModelRunner& source, Governor& governor, const ModelCosts& costs)
      : source_(source), governor_(governor), costs_(costs) {}

  void generate(const Request& request, Sampler& sampler, OutputStream& sink) override;
  void idle(const std::function<bool()>& interrupted) override;

  // An Admission for any thread, also for the engine's own in the middle of a turn.
  Ledger::Grant admit(uint64_t bytes, uint64_t held);

 private:
  class Sink;

  bool room_wanted();
  void make_room();

  ModelRunner& source_;
  Governor& governor_;
  ModelCosts costs_;
  std::atomic<std::thread::id> engine_thread_;
  uint64_t kept_tokens_ = 0;  // of the conversation that a warning spares
};

}  // namespace tokspur
