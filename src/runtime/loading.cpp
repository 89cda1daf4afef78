#include "runtime/loading.h"

#include <algorithm>
#include <chrono>

#include "base/format.h"
#include "base/log.h"
#include "base/system.h"
#include "engine/served_model.h"
#include "hub/hub.h"
#include "memory/governor.h"
#include "memory/request_cost.h"
#include "model/draft_files.h"
#include "runtime/model_flags.h"

namespace tokspur {
namespace {

// A quarter of the machine is left for the editor and the build.
uint64_t host_ceiling(const ModelOptions& options) {
  const uint64_t machine = machine_memory_bytes();
  return options.max_memory > 0 ? std::min(options.max_memory, machine) : machine / 4 * 3;
}

// A sixteenth of what is free on a separate GPU is left for the display and other programs.
uint64_t gpu_ceiling(const ModelOptions& options, const Device& gpu) {
  if (gpu.facts().shares_host_memory)
    return std::min(host_ceiling(options), gpu.facts().memory_bytes);
  const uint64_t usable = gpu.facts().memory_bytes / 16 * 15 + gpu.facts().driver_bytes;
  return options.max_memory > 0 ? std::min(options.max_memory, usable) : usable;
}

// With what it adds as kernels first run.
uint64_t expected_driver_bytes(const Device& gpu) {
  return gpu.facts().driver_bytes + gpu.facts().driver_bytes / 16;
}

// An estimate: a chunk's activations with room for the back end's copies of them, and the live
// recurrent state with the copy that a pass makes.
uint64_t working_bytes(const ModelConfig& config, const Backend& backend) {
  const uint64_t row =
      uint64_t{config.hidden} + config.feed_forward_values() +
      std::max(config.attention.projected_width(), config.delta_net.projected_width());
  return sizeof(float) * (3 * row * backend.prefill_rows() + config.vocabulary) +
         2 * config.count(MixerKind::delta_net) * config.delta_net.state_bytes();
}

MemoryError does_not_fit(const std::string& model, const MemoryError& sums) {
  return MemoryError(formatted("{} does not fit: {}. See --max-memory, --context and --quantize",
                               model, sums.what()));
}

}  // namespace

GpuChoice open_device(const ModelOptions& options) {
  if (options.device == DeviceChoice::cpu) return {};
  GpuChoice choice = choose_gpu(Recheck::if_changed);
  const std::string refusals = choice.refusals();
  if (choice.device == nullptr && options.device == DeviceChoice::gpu) {
    throw DeviceError(formatted("--device gpu: {}", refusals));
  }
  if (!refusals.empty()) {
    log_line(formatted("using {}: {}", choice.device ? choice.verdicts.back().route : "the CPU",
                       refusals));
  }
  return choice;
}

HubListener download_listener(ProgressLine& line) {
  const auto progress = [&line](const DownloadProgress& at) {
    line.show("downloading " + at.file, at.bytes_done, at.bytes_total);
  };
  return {.progress = progress, .notice = log_line};
}

std::filesystem::path fetch_model(const ModelOptions& options, Device* gpu, Revision revision) {
  std::string name = options.model;
  if (name.empty()) {
    const auto gpu_bytes =
        gpu != nullptr ? std::optional(gpu_ceiling(options, *gpu)) : std::nullopt;
    name = default_model(gpu_bytes, host_ceiling(options));
    log_line(formatted("the default model for this machine is {}", name));
  }
  ProgressLine line;
  HubListener listener = download_listener(line);
  if (revision != Revision::newest_unchecked) {
    listener.inspect = [&](const std::filesystem::path& header_stub) {
      const ModelFiles files(header_stub, Contents::headers);
      describe_model(files);
      try {
        LoadedModel::fit(files, options, gpu);
      } catch (const MemoryError& error) {
        throw does_not_fit("it", error);
      }
    };
  }
  try {
    const HubSettings settings = HubSettings::from_environment();
    return revision != Revision::cached_if_any ? pull_model(name, settings, listener)
                                               : resolve_model(name, settings, listener);
  } catch (const HubError& error) {
    if (!options.model.empty()) throw;
    throw HubError(formatted(
        "{}\nThat is the default model. To use another, give --model (MODEL= to make) a file, a "
        "folder or a hub name, such as the small HuggingFaceTB/SmolLM2-135M-Instruct.",
        error.what()));
  }
}

CpuOptions cpu_options(const ModelOptions& options) {
  return options.threads > 0 ? CpuOptions{.threads = options.threads} : CpuOptions{};
}

LoadedModel::LoadedModel(const ModelFiles& files, const ModelOptions& options, GpuChoice gpu,
                         const DraftFiles* draft)
    : choice_(std::move(gpu)), flags_(model_flags(options, files.path())) {
  if (choice_.device != nullptr && options.device == DeviceChoice::automatic) {
    std::string& why_not = choice_.verdicts.back().why_not;
    try {
      load(files, options, choice_.device.get(), draft);
      return;
    } catch (const MemoryError& error) {
      model_.reset();
      try {
        refuse_if_only_the_context_is_too_large(files, options, choice_.device.get(), error);
      } catch (const MemoryError& refusal) {
        throw does_not_fit(files.name(), refusal);
      }
      why_not = formatted("the model does not fit the GPU: {}", error.what());
    } catch (const DeviceError& error) {
      why_not = formatted("the GPU failed: {}", error.what());
    }
    log_line("using the CPU, since " + why_not);
    model_.reset();
    backend_.reset();
    choice_.device.reset();
  }
  try {
    load(files, options, choice_.device.get(), draft);
  } catch (const MemoryError& error) {
    throw does_not_fit(files.name(), error);
  }
}

ModelFit LoadedModel::fit(const ModelFiles& files, const ModelOptions& options, Device* gpu) {
  try {
    LoadedModel planned;
    planned.load(files, options, gpu, nullptr);
    return {gpu != nullptr, planned.context_};
  } catch (const MemoryError& error) {
    if (gpu == nullptr || options.device != DeviceChoice::automatic) throw;
    refuse_if_only_the_context_is_too_large(files, options, gpu, error);
  } catch (const Error&) {
    if (gpu == nullptr || options.device != DeviceChoice::automatic) throw;
  }
  return fit(files, options, nullptr);
}

// Whoever asks for a longer context does not expect the model to leave the GPU for it.
void LoadedModel::refuse_if_only_the_context_is_too_large(const ModelFiles& files,
                                                          const ModelOptions& options, Device* gpu,
                                                          const MemoryError& sums) {
  if (options.context == 0) return;
  ModelOptions shortest = options;
  shortest.context = 1;
  try {
    LoadedModel().load(files, shortest, gpu, nullptr);
  } catch (const Error&) {
    return;
  }
  throw MemoryError(
      formatted("on the GPU, {}. --device cpu may have room, but is far slower", sums.what()));
}

void LoadedModel::load(const ModelFiles& files, const ModelOptions& options, Device* gpu,
                       const DraftFiles* draft) {
  if (options.context > files.config().context) {
    throw Error(formatted("--context {} is more than the {} tokens that the model was trained for",
                          options.context, files.config().context));
  }
  const auto start = std::chrono::steady_clock::now();
  // --max-memory is for the memory that holds the model.
  const bool apart = gpu != nullptr && !gpu->facts().shares_host_memory;
  ledger_ = apart ? &gpu_ledger_ : &host_ledger_;
  host_ledger_.set_ceiling(host_ceiling({}));
  ledger_->set_ceiling(gpu != nullptr ? gpu_ceiling(options, *gpu) : host_ceiling(options));
  host_ledger_.set_request_room(request_room(host_ledger_.ceiling()));

  gpu_ = gpu;
  if (apart) {
    gpu_->limit_pool(gpu_ledger_.ceiling() -
                     std::min(gpu_ledger_.ceiling(), expected_driver_bytes(*gpu_)));
  }
  if (gpu != nullptr) {
    plans_.emplace(choice_.tier(), gpu->facts());
    backend_ =
        make_gpu_backend(*gpu, *ledger_, std::bind_front(&AutotuneCache::config_for, &*plans_));
  } else {
    plans_.reset();
    backend_ = make_cpu_backend(*ledger_, cpu_options(options));
  }
  ProgressLine line;
  const auto progress = [&](uint64_t done, uint64_t total) { line.show("loading", done, total); };
  LoadOptions load_options = {.quantize = options.quantize,
                              .progress = progress,
                              .kv_type = options.kv_type,
                              .hashed = options.cache_disk > 0,
                              .draft = draft};

  try {
    plan(files, options, load_options);
  } catch (const MemoryError& error) {
    if (draft == nullptr || !options.draft.empty()) throw;
    load_options.draft = nullptr;
    plan(files, options, load_options);
    log_line(formatted("going without the MTP head: with it, {}", error.what()));
  }
  if (only_planned_) return;

  model_.emplace(*backend_, files, load_options);
  backend_->finish();
  const uint64_t weights = ledger_->used(Use::weights);
  context_ = choose_context(options.context, room_for(files.config(), load_options, weights));
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  log_line(formatted("loaded {} on {} in {:.1f} s: {} of weights, context {}, memory ceiling {}",
                     files.name(), backend_->description(), took.count(), formatted_bytes(weights),
                     context_, formatted_bytes(ledger_->ceiling())));
  if (load_options.draft != nullptr) log_line("drafting with " + draft->description());
}

void LoadedModel::measure_gpu() {
  if (ledger_ != &gpu_ledger_) return;
  const DeviceUse use = gpu_->memory_use();
  const uint64_t granted = gpu_ledger_.used() - gpu_ledger_.used(Use::process);
  const uint64_t pooled = use.pool_bytes - std::min(use.pool_bytes, granted);
  gpu_ledger_.set_process_bytes(std::max(use.driver_bytes, expected_driver_bytes(*gpu_)) + pooled,
                                pooled);
}

// Throws MemoryError if the load cannot succeed.
void LoadedModel::plan(const ModelFiles& files, const ModelOptions& options,
                       const LoadOptions& load_options) {
  const LoadEstimate estimate = estimate_load(files, load_options);
  context_ =
      choose_context(options.context, room_for(files.config(), load_options, estimate.weights));
  const uint64_t peak = ledger_ == &gpu_ledger_ ? estimate.host_peak : estimate.peak;
  if (host_ledger_.used() + peak > host_ledger_.ceiling()) {
    throw MemoryError(formatted(
        "{} of weights as they are repacked and {} for the process are over the {} memory ceiling",
        formatted_bytes(peak), formatted_bytes(host_ledger_.used()),
        formatted_bytes(host_ledger_.ceiling())));
  }
}

// Measures the process anew.
ContextRoom LoadedModel::room_for(const ModelConfig& config, const LoadOptions& options,
                                  uint64_t weights) {
  trim_heap();
  const uint64_t process = Governor::process_bytes(host_ledger_);
  host_ledger_.set_process_bytes(process);
  measure_gpu();
  // A GPU's pool grows in steps, and loses a little between its allocations.
  const uint64_t driver = gpu_ledger_.used(Use::process);
  const uint64_t reserved_on_gpu = driver > 0 ? driver + (uint64_t{96} << 20) : 0;
  // The disk tier's buffers and a little growth must not take from the context.
  const uint64_t reserved = process + request_room(host_ledger_.ceiling()) + (uint64_t{4} << 20);
  const bool on_host = ledger_ == &host_ledger_;
  uint64_t kv_bytes = page_bytes(*backend_, config, options) / kPageTokens;
  uint64_t working = working_bytes(config, *backend_);
  if (const DraftFiles* draft = options.draft) {
    kv_bytes += page_bytes(*backend_, draft->source().config, options) / kPageTokens;
    working += draft->working_bytes(backend_->prefill_rows()) + 2 * draft->state_bytes();
  }
  return {.trained = config.context,
          .ceiling = ledger_->ceiling(),
          .weights = weights,
          .working = working,
          // A prompt is held beside its pages, at worst as a list of ids.
          .per_token = kv_bytes + (on_host ? parsing_cost("123456, ") : 0),
          .process = on_host ? reserved : reserved_on_gpu};
}

}  // namespace tokspur
