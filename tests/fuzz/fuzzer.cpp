// libFuzzer's entry points. `fuzzer --target=NAME CORPUS [FLAG...]` first puts that target's seeds
// in the folder CORPUS; given a file instead, it replays it. With no target it lists them all.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>

#include "fuzz/targets.h"

namespace {

bool (*run_chosen_target)(std::string_view) = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's own
extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  const std::span<char*> arguments(*words, *count);
  const std::vector<tokspur::FuzzTarget> targets = tokspur::fuzz_targets();
  for (const tokspur::FuzzTarget& target : targets) {
    if (arguments.size() < 3 || arguments[1] != "--target=" + target.name) continue;
    run_chosen_target = target.run;
    const std::filesystem::path corpus = arguments[2];
    if (!std::filesystem::is_directory(corpus)) return 0;
    int number = 0;
    for (const std::string& seed : target.seeds()) {
      std::ofstream(corpus / ("seed" + std::to_string(++number)), std::ios::binary) << seed;
    }
    return 0;
  }
  for (const tokspur::FuzzTarget& target : targets) std::puts(target.name.c_str());
  std::exit(arguments.size() == 1 ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  run_chosen_target({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
