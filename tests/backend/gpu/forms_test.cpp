// The check at a model's first start: it covers the model's kernels and no others, and a faulty
// kernel costs as little as it can.
#include <gmock/gmock.h>

#include "backend/gpu/device_check.h"
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "backend/gpu/kernels/params.h"
#include "backend/gpu/rehearsal.h"
#include "model/model.h"
#include "runtime/model_needs.h"
#include "support/gguf_writer.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

using testing::HasSubstr;

// Ends a check as soon as it asks for its kernels.
class BuildSpy final : public Device {
 public:
  explicit BuildSpy(DeviceFacts facts) : facts_(std::move(facts)) {}

  KernelNames kernels_for(const ModelNeeds& model) {
    Verdicts verdicts;
    EXPECT_THROW(check_for_model(*this, model, verdicts), DeviceError);
    return asked_;
  }

 private:
  void build(std::span<const std::string> kernels, const Progress& /*progress*/) override {
    asked_ = {kernels.begin(), kernels.end()};
    throw DeviceError("enough");
  }
  const DeviceFacts& facts() const override { return facts_; }
  Slice allocate(size_t /*bytes*/, Use /*use*/) override { return {}; }
  void release(Slice /*allocation*/) noexcept override {}
  void upload(Slice /*to*/, const void* /*from*/) override {}
  void download(void* /*to*/, Slice /*from*/) override {}
  void copy(Slice /*to*/, Slice /*from*/) override {}
  void submit(const Dispatch& /*dispatch*/) override {}
  void finish() override {}

  DeviceFacts facts_;
  KernelNames asked_;
};

void run_all_kinds_of_pass(Device& device, const ModelFiles& files, const ModelOptions& options) {
  Ledger ledger;
  const std::unique_ptr<Backend> backend = make_gpu_backend(device, ledger);
  Model model(*backend, files, {.quantize = options.quantize, .kv_type = options.kv_type});
  Sequence sequence;
  const auto pass = [&](Phase phase, uint32_t rows, StateUpdate update) {
    const std::vector<Token> tokens(rows);
    ForwardResult result = model.forward({phase, {{&sequence, tokens, update}}});
    model.highest(model.logit_rows(result, 0, 1), 8);
    if (update == StateUpdate::keep) model.commit(result, 0, 1);
  };
  for (const uint32_t rows : {1, 16, 128, 2048, 2048, 5, 16, 128})
    pass(Phase::prefill, rows, StateUpdate::advance);
  for (const uint32_t rows : {1, 2, 4, 8, 16, 32, 64}) pass(Phase::decode, rows, StateUpdate::keep);
}

TEST(Forms, CoverEveryKernelThatAModelRuns) {
  const TemporaryFolder folder;
  for (const auto& [architecture, set] : {std::pair{"qwen35moe", KernelSet::cuda},
                                          {"qwen35moe", KernelSet::simdgroup},
                                          {"qwen35moe", KernelSet::packed},
                                          {"gemma4", KernelSet::packed},
                                          {"qwen4exp", KernelSet::cuda}}) {
    SCOPED_TRACE(architecture);
    const ModelFiles files(folder.write("m.gguf", random_gguf_model(architecture, 32).file()));
    const DeviceFacts gpu = {.cores = 40, .kernels = set};
    ModelOptions options;
    if (set == KernelSet::packed) options = {.quantize = Quantize::q4, .kv_type = KvType::bytes};
    const KernelNames run =
        kernels_run_by(gpu, [&](Device& idle) { run_all_kinds_of_pass(idle, files, options); });
    EXPECT_THAT(BuildSpy(gpu).kernels_for(needs_of(files, options, nullptr)),
                testing::IsSupersetOf(run));
  }
}

TEST(Forms, IncludeWhatEachFamilyDoesDifferently) {
  const TemporaryFolder folder;
  const auto needs = [&](const std::string& architecture) {
    const ModelFiles files(folder.write(architecture, random_gguf_model(architecture, 32).file()));
    const ModelNeeds model = needs_of(files, {}, nullptr);
    return std::array{model.gelu, model.sigmoid_routing, model.scaled_routing, model.rescale};
  };
  EXPECT_THAT(needs("qwen35moe"), testing::Each(false));
  EXPECT_THAT(needs("flint"), testing::ElementsAre(false, true, false, false));
  EXPECT_THAT(needs("gemma4"), testing::ElementsAre(true, false, true, true));
}

TEST(Forms, BuildNothingForOtherModels) {
  const TensorKind mlx = {TensorType::affine4};
  const KernelNames kernels =
      BuildSpy({.cores = 40, .kernels = KernelSet::packed})
          .kernels_for(
              {.matrices = {mlx}, .embeddings = {mlx}, .attention = {{256}}, .delta_net = true});
  EXPECT_THAT(kernels,
              testing::Each(testing::Not(testing::ContainsRegex(
                  "float|scaled|nested|affine[^4]|expert|taps|bytes|attention_(64|128|512)"))));
}

emulator::Library with_wrong(emulator::Library library, std::string_view name) {
  library.at(name).run = [](const Dispatch&, void*, emulator::ThreadPlace) {};
  return library;
}

TEST(Forms, NameTheOperatorThatHasAWrongKernel) {
  const TensorKind kind = {TensorType::q8_0};
  const std::vector<std::tuple<const char*, ModelNeeds, const char*>> faults = {
      {"normalize_rows", {.matrices = {kind}}, "projection: "},
      {"mix_experts", {.experts = {kind}}, "experts: "},
      {"embed_scaled8", {.embeddings = {kind}}, "embedding: "},
      {"decode_attention_bytes_128", {.attention = {{128, KvType::bytes}}}, "attention: "},
      {"gate_heads", {.delta_net = true}, "Gated DeltaNet: "},
      {"top_k", {}, "the best of"},
      {"mix_taps", {.block_draft = true}, "two taps"},
      {"list_blocks", {.attention = {{64, KvType::floats, true}}}, "attention: "},
      {"mix_streams_scaled8", {.stream_mixes = {kind}}, "residual streams: "},
      {"advance_ngram", {.ngram = true}, "n-gram layer: "},
      {"step_delta_net", {.delta_net = true}, "Gated DeltaNet: "},
      {"total_squares", {.matrices = {kind}}, "between norms"},
      {"rescale_rows", {.rescale = true}, "a soft cap"},
  };
  for (const auto& [kernel, model, complaint] : faults) {
    const emulator::Library library = with_wrong(emulator::simdgroup_library(), kernel);
    Verdicts verdicts;
    EXPECT_THAT(check_for_model(*emulator::make_device(library), model, verdicts),
                HasSubstr(complaint));
  }
}

// Each kernel ignores one of its arguments, as if a compiler had got that branch wrong.
template <class Args, uint32_t Args::* kFlag>
emulator::Library ignoring(std::string_view name) {
  static decltype(emulator::Kernel::run) sound;
  emulator::Library library = emulator::simdgroup_library();
  sound = std::exchange(
      library.at(name).run, [](const Dispatch& dispatch, void* shared, emulator::ThreadPlace at) {
        Args arguments = *reinterpret_cast<const Args*>(dispatch.arguments.data());
        arguments.*kFlag = 0;
        Dispatch changed = dispatch;
        changed.arguments = std::as_bytes(std::span(&arguments, 1));
        sound(changed, shared, at);
      });
  return library;
}

TEST(Forms, NoticeAKernelThatLacksGeluOrTheNewerRouting) {
  const auto failure = [](const emulator::Library& library, const ModelNeeds& model) {
    Verdicts verdicts;
    return check_for_model(*emulator::make_device(library), model, verdicts);
  };
  EXPECT_THAT(failure(ignoring<MatmulArgs, &MatmulArgs::gelu>("decode32_scaled8"), {.gelu = true}),
              HasSubstr("GELU: an error"));
  EXPECT_THAT(failure(ignoring<RoutingArgs, &RoutingArgs::sigmoid_scores>("top_k_experts"),
                      {.sigmoid_routing = true}),
              HasSubstr("sigmoid routing: an error"));
  EXPECT_THAT(failure(ignoring<RoutingArgs, &RoutingArgs::has_scales>("top_k_experts"),
                      {.scaled_routing = true}),
              HasSubstr("scaled routing: an error"));
}

TEST(Forms, NoticeALostSigmoidGateOrDeferredNorm) {
  const auto failure = [](const emulator::Library& library, const ModelNeeds& model) {
    Verdicts verdicts;
    return check_for_model(*emulator::make_device(library), model, verdicts);
  };
  EXPECT_THAT(failure(ignoring<DeltaNetArgs, &DeltaNetArgs::sigmoid_gate>("gate_heads"),
                      {.sigmoid_gate = true}),
              HasSubstr("a sigmoid gate: an error"));
  const ModelNeeds experts = {.experts = {{TensorType::q8_0}}};
  EXPECT_THAT(failure(ignoring<RoutingArgs, &RoutingArgs::square_quads>("gather_tokens"), experts),
              HasSubstr("between norms"));
  EXPECT_THAT(failure(ignoring<RoutingArgs, &RoutingArgs::for_norm>("mix_experts"), experts),
              HasSubstr("between norms"));
}

TEST(Forms, AWrongVariantIsBarredAloneAndItsVerdictIsKept) {
  const emulator::Library library = with_wrong(emulator::simdgroup_library(), "decode16_scaled8");
  Verdicts verdicts;
  for (const bool first_start : {true, false}) {
    for (const auto& [name, kernel] : library) kernel.dispatches = 0;
    const std::unique_ptr<Device> device = emulator::make_device(library);
    std::string told;
    EXPECT_EQ(check_for_model(*device, {.matrices = {{TensorType::q8_0}}}, verdicts,
                              [&](const std::string& step) { told += step; }),
              "");
    EXPECT_EQ(told.starts_with("compiling and checking"), first_start);
    EXPECT_THAT(device->barred(), testing::ElementsAre(testing::Key("decode16_scaled8")));
    EXPECT_EQ(library.at("normalize_rows").dispatches > 0, first_start);
  }
}

ModelNeeds every_mixer() {
  ModelNeeds model = {.delta_net = true, .block_draft = true, .ngram = true, .sigmoid_gate = true};
  for (const uint32_t head_dim : {64, 128, 256, 512}) {
    for (const KvType type : {KvType::floats, KvType::bytes}) {
      model.attention.push_back({head_dim, type});
      if (head_dim == 256) model.attention.push_back({head_dim, type, true});
    }
  }
  return model;
}

// A case that rounding alone could fail would send a user to the CPU.
void expect_a_pass(Device& device, const ModelNeeds& model) {
  Verdicts verdicts;
  EXPECT_EQ(check_for_model(device, model, verdicts), "");
  EXPECT_THAT(device.barred(), testing::IsEmpty());
}

TEST(Forms, PassForEveryKindOfAttention) {
  expect_a_pass(*emulator::make_device(emulator::tensor_library()),
                {.attention = every_mixer().attention});
}

TEST(Forms, PassForEveryKindOfWeightsOnTheDevice) {
  std::unique_ptr<Device> device;
  try {
    device = open_gpu();
  } catch (const NoSuchGpu& error) {
    GTEST_SKIP() << error.what();
  }
  expect_a_pass(*device, every_mixer());
  std::vector<TensorKind> kinds;
  for (uint8_t number = 0; number < kTensorTypes; ++number) {
    const TensorType type{number};
    if (!is_affine(type)) kinds.push_back({type});
    for (uint32_t group = 32; is_affine(type) && group <= 128; group *= 2)
      kinds.insert(kinds.end(), {{type, group, TensorType::bf16}, {type, group, TensorType::f16}});
  }
  for (const TensorKind kind : kinds) {
    SCOPED_TRACE(kind.name());
    expect_a_pass(*device, {.matrices = {kind},
                            .experts = {kind},
                            .embeddings = {kind},
                            .stream_mixes = {kind},
                            .gelu = true,
                            .sigmoid_routing = true,
                            .scaled_routing = true});
  }
}

}  // namespace
}  // namespace tokspur
