#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "backend/check/operator_checks.h"
#include "backend/check/stream_checks.h"
#include "backend/cpu/best_blocks.h"
#include "backend/cpu/cpu_subjects.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "support/operator_suite.h"
#include "support/same_bytes.h"

namespace tokspur {
namespace {

#ifdef TOKSPUR_EMULATED
constexpr SuiteSize kSuiteSize = SuiteSize::small;
#else
constexpr SuiteSize kSuiteSize = SuiteSize::full;
#endif

INSTANTIATE_TEST_SUITE_P(Cpu, OperatorSuite, testing::ValuesIn(cpu_subjects(kSuiteSize)),
                         testing::PrintToStringParamName());

// The largest difference, as a share of the root mean square of `want`.
double worst_error(const std::vector<float>& got, const std::vector<float>& want) {
  double squares = 0;
  double worst = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(got.at(i))) return INFINITY;
    squares += double{want[i]} * want[i];
    worst = std::max<double>(worst, std::abs(got[i] - want[i]));
  }
  return worst / std::sqrt(squares / static_cast<double>(want.size()));
}

std::vector<float> product(Backend& backend, const Tensor& weights, const std::vector<float>& x) {
  const auto rows = static_cast<uint32_t>(x.size() / weights.columns);
  const Projection projection{{uploaded(backend, std::vector<float>(weights.columns, 1)), 1e-6F},
                              backend.load_matrix({&weights, 1})};
  const std::unique_ptr<Buffer> in = uploaded(backend, x);
  const std::unique_ptr<Buffer> out =
      backend.allocate(sizeof(float) * rows * weights.rows, Use::scratch);
  backend.project(projection, {in->all().as<float>(), rows, weights.columns},
                  {out->all().as<float>(), rows, weights.rows}, Phase::prefill);
  return downloaded(backend, out->all());
}

// The suite's tolerances must allow for 8-bit activations. These cases avoid that rounding, and so
// see faults a thousand times smaller.
class CpuKernels : public OperatorSuite {
 protected:
  double matmul_error(const Tensor& weights, const std::vector<float>& x) {
    return worst_error(product(*backend_, weights, x), product(*reference_, weights, x));
  }

  template <class SomeTrial, class... Arguments>
  double check_error(const Arguments&... arguments) {
    const auto added = [&](Backend& backend) {
      SomeTrial trial(backend, arguments...);
      std::vector<float> output = trial.run(Phase::prefill, {trial.rows()}, trial.rows()).output;
      const std::vector<float> addend = trial.addend();
      for (size_t i = 0; i < output.size(); ++i) output[i] -= addend[i];
      return output;
    };
    return worst_error(added(*backend_), added(*reference_));
  }

  std::unique_ptr<Backend> reference_ = make_reference_backend(ledger_);
  Random random_{7};
};

TEST_P(CpuKernels, ProductsOfWholeCodesAreExact) {
  // Every 32 values are codes up to 127 times a step of their own, from 1 to 4096.
  std::vector<float> x;
  for (int cell = 0; cell < 37 * 512 / 32; ++cell) {
    const auto step = static_cast<float>(1 + random_.below(4096));
    const uint32_t largest = random_.below(32);
    for (uint32_t i = 0; i < 32; ++i) {
      x.push_back(step * (i == largest ? -127 : static_cast<float>(random_.below(255)) - 127));
    }
  }
  for (const TensorKind kind : all_tensor_kinds()) {
    EXPECT_LT(matmul_error(random_tensor(random_, kind, 43, 512).tensor, x), 1e-5) << kind.name();
  }
}

TEST_P(CpuKernels, ProductsErrOnlyByRoundingEachCellToItsOwnStep) {
  constexpr uint32_t kRows = 8;
  constexpr uint32_t kColumns = 256;
  std::vector<float> x = random_.normals(size_t{1000} * kColumns, 1);
  for (size_t i = 70; i < x.size(); i += kColumns) x[i] = 30;  // an outlier channel
  const OwnedTensor weights = random_tensor(random_, {TensorType::q5_k}, kRows, kColumns);
  const std::vector<float> got = product(*backend_, weights.tensor, x);
  const std::vector<float> want = product(*reference_, weights.tensor, x);

  double squared_deviations = 0;
  std::vector<float> row(kColumns);
  for (size_t i = 0; i < got.size(); ++i) {
    dequantize_row(weights.tensor, i % kRows, row);
    const float* token = &x[i / kRows * kColumns];
    const double mean_square = std::inner_product(token, token + kColumns, token, 0.0) / kColumns;
    double variance = 0;
    for (size_t cell = 0; cell < kColumns; cell += 32) {
      const auto [low, high] = std::minmax_element(token + cell, token + cell + 32);
      const double step = std::max(-*low, *high) / 127;
      const float* part = &row[cell];
      variance += std::inner_product(part, part + 32, part, 0.0) * step * step / 12 / mean_square;
    }
    squared_deviations += std::pow(got[i] - want[i], 2) / variance;
  }
  EXPECT_NEAR(squared_deviations / static_cast<double>(got.size()), 1, 0.1);
}

TEST_P(CpuKernels, AFeedForwardOfFloatsIsExactToFloatRounding) {
  const OwnedTensor gate = random_tensor(random_, {TensorType::bf16}, 96, 64);
  const OwnedTensor up = random_tensor(random_, {TensorType::f16}, 96, 64);
  const OwnedTensor down = random_tensor(random_, {TensorType::f32}, 64, 96);
  const std::vector<float> x = random_.normals(size_t{7} * 64, 1);
  // The larger gain takes the exponential beyond both ends of its range.
  for (const float weight : {2.0F, 100.0F}) {
    const auto output = [&](Backend& backend) {
      const FeedForward layer{{uploaded(backend, std::vector<float>(64, weight)), 1e-6F},
                              backend.load_gate_up(std::array{gate.tensor, up.tensor}),
                              backend.load_matrix({&down.tensor, 1})};
      const std::unique_ptr<Buffer> rows = uploaded(backend, x);
      const Rows all = {rows->all().as<float>(), 7, 64};
      backend.matmul(
          *layer.down,
          backend.gated_matmul(*layer.gate_up, {layer.norm, all}, *layer.down, Phase::prefill),
          Epilogue::add_to(all), Phase::prefill);
      return downloaded(backend, rows->all());
    };
    EXPECT_LT(worst_error(output(*backend_), output(*reference_)), 1e-5) << weight;
  }
}

// The experts are of floats and all are used, so any error is that of their weights.
TEST_P(CpuKernels, AQuantisedRouterReadsSixteenBitsOfItsInput) {
  const OwnedTensor router = random_tensor(random_, {TensorType::affine8}, 4, 64);
  const OwnedTensor gates = random_tensor(random_, {TensorType::f32}, 4 * 32, 64);
  const OwnedTensor downs = random_tensor(random_, {TensorType::f32}, 4 * 64, 32);
  const std::vector<float> x = random_.normals(size_t{35} * 64, 0.01F);
  const auto output = [&](Backend& backend) {
    const FeedForward layer{
        .norm = {uploaded(backend, std::vector<float>(64, 1)), 1e-6F},
        .experts = Experts{4, 4, backend.load_matrix({&router.tensor, 1}),
                           backend.load_gate_up(std::array{gates.tensor, gates.tensor}),
                           backend.load_matrix({&downs.tensor, 1})}};
    const std::unique_ptr<Buffer> rows = uploaded(backend, x);
    const Rows all = {rows->all().as<float>(), 35, 64};
    backend.moe(layer, all, Epilogue::add_to(all), Phase::prefill);
    return downloaded(backend, rows->all());
  };
  EXPECT_LT(worst_error(output(*backend_), output(*reference_)), 3e-4);
}

TEST_P(CpuKernels, ExtremeCodesDoNotSaturate) {
  std::vector<float> x(size_t{5} * 512, 1);
  std::fill_n(x.begin() + 512, 1024, -1);
  for (const TensorKind kind : all_tensor_kinds()) {
    if (!is_quantized(kind.type)) continue;
    const OwnedTensor weights = random_tensor(random_, kind, 16, 512, Codes::extreme);
    EXPECT_LT(matmul_error(weights.tensor, x), 1e-5) << kind.name();
  }
}

TEST_P(CpuKernels, RowsOfZerosGiveZerosAndNanIsNotHidden) {
  const OwnedTensor weights = random_tensor(random_, {TensorType::q4_k}, 9, 256);
  std::vector<float> x(512);
  x[300] = NAN;
  const std::vector<float> out = product(*backend_, weights.tensor, x);
  for (size_t i = 0; i < 9; ++i) {
    EXPECT_EQ(out[i], 0);
    EXPECT_TRUE(std::isnan(out[9 + i]));
  }
}

TEST_P(CpuKernels, AttentionIsAsExactAsItsSixteenBitPages) {
  // The rows cross from one segment into the next.
  const AttentionCase spec = {{3, 1, 128, 40, RopePairs::halves, true}, true, 505, {}};
  EXPECT_LT(check_error<AttentionCheck>(spec, 32U, 13U), 3e-3);
}

TEST_P(CpuKernels, BytePagesRoundAsTheReferenceDoesAndIgnoreStaleScales) {
  const AttentionCase spec = {
      {3, 1, 64, 40, RopePairs::halves, true, KvType::bytes}, true, 250, {}};
  // A value near a tie may round the other way.
  EXPECT_LT(check_error<AttentionCheck>(spec, 32U, 13U), 1e-3);

  AttentionCheck trial(*backend_, spec, 32, 13);
  const Outcome whole = trial.run(Phase::prefill, {13}, 13);
  trial.leave_stale_rows(NAN);
  EXPECT_TRUE(same_bytes(trial.run(Phase::decode, {1, 5}, 13).output, whole.output, 32));
}

TEST_P(CpuKernels, TheRecurrenceIsExactToFloatRounding) {
  const DeltaNetShape shape = {2, 4, HeadOrder::tiled};
  for (const OutputGate gate : {OutputGate::silu, OutputGate::sigmoid})
    EXPECT_LT(check_error<DeltaNetCheck>(shape, gate, TensorKind{}, 32U, 35U), 2e-5);
}

TEST_P(CpuKernels, SparseAttentionIsAsExactAsItsSixteenBitPages) {
  const AttentionCase spec = {
      {3, 1, 128, 40, RopePairs::halves, true, KvType::floats, {4, 96, 24}}, true, 120, {}, 2};
  EXPECT_LT(check_error<AttentionCheck>(spec, 32U, 13U), 3e-3);
}

TEST_P(CpuKernels, AMixOfFloatsIsExactToFloatRounding) {
  const auto output = [](Backend& backend) {
    return mix_cases(SuiteSize::small, TensorKind{})[0]
        .make(backend, 7)
        ->run(Phase::prefill, {7}, 7)
        .output;
  };
  EXPECT_LT(worst_error(output(*backend_), output(*reference_)), 2e-5);
}

TEST(BestBlocks, AreThoseOfAStableSort) {
  Random random(1);
  for (uint32_t round = 0; round < 300; ++round) {
    // Scores tie, differ in their last bits alone, or lie far apart.
    std::vector<float> scores(1 + random.below(200));
    for (float& score : scores) {
      const uint32_t bits = 0x3f800000 + random.below(1U << round % 31);
      score = random.below(4) == 0 ? 0 : std::bit_cast<float>(bits);
    }
    const uint32_t first = random.below(scores.size());
    const uint32_t best = 1 + random.below(40);
    std::vector<uint32_t> want(scores.size() - first);
    std::iota(want.begin(), want.end(), first);
    std::stable_sort(want.begin(), want.end(),
                     [&](uint32_t a, uint32_t b) { return scores[a] > scores[b]; });
    want.resize(std::min<size_t>(want.size(), best));
    std::sort(want.begin(), want.end());
    want.push_back(scores.size());
    std::vector<uint32_t> got(want.size());
    cpu::list_best_blocks(scores, first, best, got.data());
    ASSERT_EQ(got, want) << round;
  }
}

TEST_P(CpuKernels, PackedWeightsAreHardlyLargerThanInTheFile) {
  for (const TensorKind kind : all_tensor_kinds()) {
    const OwnedTensor weights = random_tensor(random_, kind, 32, 512);
    const Tensor& tensor = weights.tensor;
    // Group scales take a byte each, FP4 has a factor for each row, every sign takes a bit, and
    // Q2_0 gains an offset. IQ3_S's points of a grid become 4-bit codes.
    using enum TensorType;
    const std::map<TensorType, size_t> percents = {
        {q3_k, 104},    {q2_0, 112},   {mxfp4, 108},   {mxfp4_apart, 108},
        {iq2_xxs, 113}, {iq2_xs, 111}, {iq3_xxs, 109}, {iq3_s, 126}};
    const size_t percent = percents.contains(kind.type) ? percents.at(kind.type) : 103;
    EXPECT_LE(backend_->load_matrix({&tensor, 1})->bytes(), tensor.bytes() * percent / 100)
        << kind.name();
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, CpuKernels, testing::ValuesIn(cpu_subjects(kSuiteSize)),
                         testing::PrintToStringParamName());

TEST(CpuBackend, LargeBuffersAreZeroedAndOutliveTheirNeighbours) {
  Ledger ledger;
  const std::unique_ptr<Backend> backend = make_cpu_backend(ledger, {.threads = 1});
  std::vector<std::unique_ptr<Buffer>> buffers;
  // Together they pass the size of one mapping, and the last passes it alone.
  for (const size_t bytes : {300001, 1 << 20, 40 << 20, 300001, 40 << 20, 70 << 20}) {
    const Slice memory = buffers.emplace_back(backend->allocate(bytes, Use::scratch))->all();
    for (std::byte* end : {memory.address, memory.address + bytes - 1}) {
      EXPECT_EQ(std::exchange(*end, std::byte{1}), std::byte{0});
    }
  }
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i].reset();
  for (size_t i = 1; i < buffers.size(); i += 2) {
    const Slice memory = buffers[i]->all();
    EXPECT_EQ(memory.address[0] & memory.address[memory.bytes - 1], std::byte{1});
  }
}

// Stored caches are found by this name.
TEST(CpuBackend, Avx512KeepsTheNumericsOfAvx2) {
  const InstructionSet best = supported_instruction_sets().front();
  if (!extends_avx2(best)) {
    GTEST_SKIP() << "this processor lacks AVX-512";
  }
  Ledger ledger;
  EXPECT_EQ(make_cpu_backend(ledger, {1, best})->numerics(),
            make_cpu_backend(ledger, {1, InstructionSet::avx2})->numerics());
}

TEST(CpuBackend, RefusesAnInstructionSetThatTheProcessorLacks) {
  const bool arm = supported_instruction_sets().front() == InstructionSet::neon;
  Ledger ledger;
  EXPECT_THROW(make_cpu_backend(ledger, {1, arm ? InstructionSet::avx2 : InstructionSet::neon}),
               Error);
}

}  // namespace
}  // namespace tokspur
