// The bytes of pages and states, pinned beside the versions that name them on disk. A checksum
// cannot tell that a layout has changed, so users' entries would be read in the wrong order.
//
// If this fails, give the back end's numerics() a new version (kArithmetic on the GPU) or raise
// kDiskFormatVersion, and only then pin the new bytes beside it.
//
// No operation on these inputs rounds, but for storing a pooled index key in 16 bits. So the bytes
// are the same on every processor.
#include <gmock/gmock.h>

#include <map>

#include "backend/check/random_tensors.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/gpu/emulator/emulated_device.h"
#include "backend/gpu/gpu_backend.h"
#include "base/format.h"
#include "cache/disk/entry_file.h"
#include "model/model.h"
#include "support/gguf_writer.h"
#include "support/passes.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

struct PinnedLayouts {
  std::string_view float_page;
  std::string_view byte_page;
  std::string_view state;
  std::string_view sparse_pages;  // of floats, and then of bytes
};

// The CPU's pages are the same in every instruction set. Its states depend on the vectors' width.
constexpr std::string_view kCpuFloatPage = "d4109307597defac75e40d422896f3c4";
constexpr std::string_view kCpuBytePage = "d6d68f592760926262b40df74f32302c";
constexpr std::string_view kCpuSparsePages = "fb48536e1c9aa6a7e91d6312500e73b3";
constexpr std::string_view kFourLaneState = "0c87cd7bf51b5e92ffea61a94818a424";

const std::map<std::string, PinnedLayouts> kPinnedLayouts = {
    {"format 1, cpu 1 portable", {kCpuFloatPage, kCpuBytePage, kFourLaneState, kCpuSparsePages}},
    {"format 1, cpu 1 NEON", {kCpuFloatPage, kCpuBytePage, kFourLaneState, kCpuSparsePages}},
    {"format 1, cpu 1 AVX2",
     {kCpuFloatPage, kCpuBytePage, "99a33ecf636372d7dc1f430984b217be", kCpuSparsePages}},
    {"format 1, gpu 6c2f9a41d07be358",
     {"78c59560866d8a3de42ec78b307b8788", "40dda7eb707b0214333accf37723c667",
      "53fad177ffc97cd87e16d6aa896ca5ca", "bc77465356f2c053539f1ceb7bc6c20d"}},
};

std::string bytes_in(Backend& backend, Slice slice) {
  std::string bytes(slice.bytes, '\0');
  backend.download(bytes.data(), slice);
  return bytes;
}

// A whole page of two heads. Each head of each token is whole numbers up to 127, times a power of
// two that is then its scale. The angles are zero.
std::string page_hash(Backend& backend, KvType type, IndexShape index = {}) {
  Random random(1);
  Attention layer;
  layer.shape = {.query_heads = 2,
                 .kv_heads = 2,
                 .head_dim = 128,
                 .rotary_dim = 64,
                 .kv_type = type,
                 .index = index};
  layer.inv_freq = uploaded(backend, std::vector<float>(layer.shape.rotary_dim / 2));
  const uint32_t width = layer.shape.projected_width();
  std::vector<float> rows(size_t{kPageTokens} * width);
  for (size_t head = 0; head < rows.size(); head += layer.shape.head_dim) {
    const auto scale = static_cast<float>(1U << random.below(6));
    for (size_t i = 0; i < layer.shape.head_dim; ++i) {
      const auto size = static_cast<float>(i == 0 ? 127 : 1 + random.below(127));
      rows[head + i] = random.below(2) == 0 ? size * scale : -size * scale;
    }
  }
  const std::unique_ptr<Buffer> projected = uploaded(backend, rows);
  const std::unique_ptr<Buffer> page =
      backend.allocate(backend.page_bytes(layer.shape), Use::kv_pages);
  const Slice whole = page->all();
  backend.write_kv(layer, {projected->all().as<float>(), kPageTokens, width},
                   {.segments = {{.rows = kPageTokens, .pages = {whole}}}});
  return Hash().then(bytes_in(backend, whole)).hex();
}

// The convolution passes each input on, and silu(x) is x from 32 up. Each token's key is another
// unit vector, nothing decays, and beta is a half. So each token fills one row with half its
// values.
std::string state_hash(Backend& backend) {
  constexpr uint32_t kDim = DeltaNetShape::kHeadDim;
  Random random(2);
  DeltaNet layer;
  layer.shape = {.key_heads = 1, .value_heads = 2};
  const DeltaNetShape& shape = layer.shape;
  std::vector<float> taps(size_t{DeltaNetShape::kTaps} * shape.channels());
  std::fill(taps.end() - shape.channels(), taps.end(), 1);
  layer.convolution = uploaded(backend, taps);
  layer.decay_rate = uploaded(backend, std::vector<float>(shape.value_heads));
  layer.decay_bias = uploaded(backend, std::vector<float>(shape.value_heads));

  const uint32_t width = shape.projected_width();
  std::vector<float> rows(size_t{kDim} * width);
  for (size_t token = 0; token < kDim; ++token) {
    float* row = &rows[token * width];
    for (uint32_t i = 0; i < shape.channels(); ++i) {
      if (i / kDim != 1) row[i] = static_cast<float>(32 + random.below(48));
    }
    row[kDim + token] = 64;
  }
  const std::unique_ptr<Buffer> projected = uploaded(backend, rows);
  const std::unique_ptr<Buffer> state = backend.allocate(shape.state_bytes(), Use::recurrent_state);
  const Rows all = {projected->all().as<float>(), kDim, width};
  for (uint32_t first = 0; first < kDim; first += kMaxDecodeRows) {
    backend.commit(layer, all.part(first, kMaxDecodeRows), state->all());
  }

  const std::vector<float> values = downloaded(backend, state->all());
  const auto is_exact = [](float x) {
    return 2 * x == static_cast<float>(static_cast<int>(2 * x));
  };
  EXPECT_TRUE(std::all_of(values.begin(), values.end(), is_exact));
  return Hash().then(bytes_in(backend, state->all())).hex();
}

void expect_pinned_layouts(Backend& backend) {
  // A GPU's numerics go on with its name and driver.
  const std::string numerics = backend.numerics();
  const std::string version =
      formatted("format {}, {}", kDiskFormatVersion, numerics.substr(0, numerics.find(';')));
  SCOPED_TRACE(version);
  ASSERT_TRUE(kPinnedLayouts.contains(version)) << "pin the layouts of this new version";
  const PinnedLayouts& pinned = kPinnedLayouts.at(version);
  EXPECT_EQ(page_hash(backend, KvType::floats), pinned.float_page);
  EXPECT_EQ(page_hash(backend, KvType::bytes), pinned.byte_page);
  EXPECT_EQ(state_hash(backend), pinned.state);
  const IndexShape index = {.heads = 1, .head_dim = 64, .budget = 8};
  EXPECT_EQ(Hash()
                .then(page_hash(backend, KvType::floats, index))
                .then(page_hash(backend, KvType::bytes, index))
                .hex(),
            pinned.sparse_pages);
}

TEST(StoredLayout, OfTheCpuIsThatOfItsVersion) {
  for (const InstructionSet set : supported_instruction_sets()) {
    Ledger ledger;
    expect_pinned_layouts(*make_cpu_backend(ledger, {1, set}));
  }
}

TEST(StoredLayout, OfTheGpuIsThatOfItsVersion) {
  Ledger ledger;
  expect_pinned_layouts(
      *make_gpu_backend(emulator::make_device(emulator::simdgroup_library()), ledger));
}

// The model has two layers of each kind. Other weights in the later two change only their bytes.
TEST(StoredLayout, OfFormatOneHasTheLayersInOrder) {
  static_assert(kDiskFormatVersion == 1 && kPageTokens == 64);
  const auto stored_by = [](const GgufWriter& weights) {
    const TemporaryFolder folder;
    Ledger ledger;
    const std::unique_ptr<Backend> backend = make_cpu_backend(ledger, {.threads = 1});
    Model model(*backend, ModelFiles(folder.write("m.gguf", weights.file())));
    Sequence sequence;
    prefill(model, sequence, std::vector<Token>{1, 2, 3});
    EXPECT_EQ(sequence.state_parts().size(), 1);
    return std::array{bytes_in(*backend, sequence.page(0)),
                      bytes_in(*backend, sequence.state_parts().front())};
  };
  GgufWriter weights = random_gguf_model("qwen35", 64);
  const std::array<std::string, 2> before = stored_by(weights);
  weights.set_tensor("blk.2.attn_norm.weight", std::vector<float>(64, 2));
  const std::array<std::string, 2> after = stored_by(weights);
  for (size_t part = 0; part < before.size(); ++part) {
    const size_t half = before[part].size() / 2;
    EXPECT_TRUE(before[part].substr(0, half) == after[part].substr(0, half)) << part;
    EXPECT_FALSE(before[part].substr(half) == after[part].substr(half)) << part;
  }
}

}  // namespace
}  // namespace tokspur
