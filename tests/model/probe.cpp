// Writes float32 values to standard output, for the Python oracles.
//
//   model_probe logits MODEL reference|cpu|gpu none|q8|q4|kv8 PREFILLED ID...
//     A row of logits for each id. The first PREFILLED ids are prefilled, and the rest decoded.
//   model_probe weights FILE.gguf NAME ROWS COLUMNS
//     The weights of one matrix.
//
// An error goes to standard error. The status is then 1, or kNoDevice for an absent GPU.
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/gpu/gpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "model/model.h"

namespace tokspur {
namespace {

constexpr int kNoDevice = 77;

void write_floats(const std::vector<float>& values) {
  TOKSPUR_ASSERT(std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size());
}

std::unique_ptr<Backend> backend_named(const std::string& name, Ledger& ledger) {
  if (name == "reference") return make_reference_backend(ledger);
  if (name == "cpu") return make_cpu_backend(ledger, {});
  TOKSPUR_ASSERT(name == "gpu");
  return make_gpu_backend(open_gpu(), ledger);
}

void write_logits(Model& model, std::span<const Token> tokens, size_t prefilled) {
  Sequence sequence;
  for (size_t at = 0; at < tokens.size(); at = sequence.length()) {
    if (at < prefilled) {
      const size_t rows = std::min<size_t>(prefilled - at, model.backend().prefill_rows());
      model.prefill(sequence, tokens.subspan(at, rows));
    } else {
      const size_t rows = at % 2 == 0 ? 1 : 7;  // single steps and short runs, in turn
      model.decode(sequence, tokens.subspan(at, std::min(rows, tokens.size() - at)));
    }
    std::vector<float> logits((sequence.length() - at) * model.config().vocabulary);
    model.logits(0, logits);
    write_floats(logits);
  }
}

int probe_logits(const std::vector<std::string>& arguments) {
  Ledger ledger;
  std::unique_ptr<Backend> backend;
  try {
    backend = backend_named(arguments.at(2), ledger);
  } catch (const DeviceError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return kNoDevice;
  }
  LoadOptions options;
  if (arguments.at(3) == "kv8") {
    options.kv_type = KvType::bytes;
  } else if (arguments[3] != "none") {
    options.quantize = arguments[3] == "q8" ? Quantize::q8 : Quantize::q4;
  }
  Model model(*backend, ModelFiles(arguments.at(1)), options);
  std::vector<Token> tokens;
  for (size_t i = 5; i < arguments.size(); ++i) tokens.push_back(std::stoi(arguments[i]));
  write_logits(model, tokens, std::min<size_t>(std::stoul(arguments.at(4)), tokens.size()));
  return 0;
}

int probe_weights(const std::vector<std::string>& arguments) {
  TensorStore store(arguments.at(1));
  read_gguf(store.path(), store);
  const Tensor tensor =
      store.matrix(arguments.at(2), std::stoul(arguments.at(3)), std::stoul(arguments.at(4)));
  std::vector<float> weights(tensor.columns);
  for (uint32_t row = 0; row < tensor.rows; ++row) {
    dequantize_row(tensor, row, weights);
    write_floats(weights);
  }
  return 0;
}

}  // namespace
}  // namespace tokspur

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  try {
    return arguments.at(0) == "weights" ? tokspur::probe_weights(arguments)
                                        : tokspur::probe_logits(arguments);
  } catch (const tokspur::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
