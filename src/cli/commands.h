// The commands, and their options. Each returns the process's exit status, or throws Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launch/launch.h"
#include "runtime/options.h"

namespace tokspur {

struct DaemonOptions;

struct RunOptions {
  std::vector<std::string> words;   // of the prompt
  std::vector<std::string> images;  // paths
  std::optional<uint32_t> max_tokens;
  std::optional<int64_t> seed;
};

// Each size is measured at each depth. A size of 0 is left out.
struct BenchOptions {
  std::vector<uint32_t> prefill = {512};
  std::vector<uint32_t> decode = {64};
  std::vector<uint32_t> verify = {8, 32};
  std::vector<uint32_t> propose = {0};
  std::vector<uint32_t> depths = {0};
  bool quick_depth = false;  // reach a depth by copying one page, not by reading tokens
  uint32_t repeats = 5;
  bool profile = false;
  bool json = false;
};

struct PerplexityOptions {
  std::string file;
  uint32_t window = 512;  // tokens
};

int serve_command(const ModelOptions& model, const DaemonOptions& options);
int run_command(const ModelOptions& model, const RunOptions& options, const ChosenFlags& flags);
// Its status is 1 if no server is running.
int status_command(const ServerOptions& address, const ChosenFlags& flags, bool json);
int stop_command(const ServerOptions& address, const ChosenFlags& flags);
int use_command(const ModelOptions& model, const ServerOptions& address, const ChosenFlags& flags,
                std::optional<uint32_t> idle_exit);
int cache_command(const ModelOptions& options, bool json);
int clear_cache_command(const ModelOptions& options);
int remove_command(const std::vector<std::string>& models);
// With `force`, even a model that cannot run here.
int pull_command(const ModelOptions& model, bool force);
int models_command(const ModelOptions& options, const std::vector<std::string>& folders, bool json);
int doctor_command(std::string_view version);
int bench_command(const ModelOptions& model, const BenchOptions& options, std::string_view version);
int perplexity_command(ModelOptions model, const PerplexityOptions& options, bool json);

}  // namespace tokspur
