// Tokens from the model, which reads only what it does not hold.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/miss_finder.h"
#include "engine/runner.h"
#include "engine/served_model.h"
#include "engine/speculation.h"
#include "model/model.h"

namespace tokspur {

struct CacheStatus {
  PrefixCacheUsage usage;  // when the engine last finished some work
  uint64_t miss_count = 0;
  std::deque<Miss> misses;  // the latest few, the newest first
};

class ModelRunner final : public Runner {
 public:
  // `ledger` is the back end's. All must outlive the source.
  ModelRunner(Model& model, const ServedModel& served, const Ledger& ledger,
              BackingStore* lower = nullptr, const SpeculationOptions& speculation = {});

  void generate(const Request& request, Sampler& sampler, OutputStream& sink) override;
  // Hands new sequences to the lower tier, and reads the main conversation in the forms that its
  // template will give it next.
  void idle(const std::function<bool()>& interrupted) override;

  // Drops saved sequences, the least valuable first, until `bytes` are freed or none is left. It
  // may be called from a sink, or from `interrupted`.
  void evict(uint64_t bytes = UINT64_MAX);
  // Hands the lower tier the current conversation, and then what else it lacks until it is `late`.
  void flush(const std::function<bool()>& late);

  // Safe on any thread.
  CacheStatus status() const;
  SpeculationStatus speculation_status() const { return speculation_.status(); }

 private:
  // The main conversation with its latest reply, and who may speak next.
  struct Outlook {
    Conversation conversation;
    std::vector<Role> speakers;  // whose forms are yet to be read, the most urgent last
  };

  bool prefill_prompt(const Request& request, OutputStream& sink);
  void remember(const Request& request, std::span<const Token> reply, bool delivered);
  void write_back(const std::function<bool()>& interrupted, Need least = Need::earlier);
  bool prefetch(Role speaker, const std::function<bool()>& interrupted);
  void guarded(const std::function<void()>& work);
  void publish_usage();

  Model& model_;
  const ServedModel& served_;
  BackingStore* lower_;
  PrefixCache cache_;
  Speculation speculation_;
  std::vector<float> logits_;
  Outlook outlook_;
  MissFinder miss_finder_;

  mutable std::mutex mutex_;  // guards what follows
  CacheStatus status_;
};

}  // namespace tokspur
