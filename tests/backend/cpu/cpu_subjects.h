// The CPU back end in each instruction set that this processor runs.
#pragma once

#include "backend/cpu/cpu_backend.h"
#include "support/backend_under_test.h"

namespace tokspur {

inline BackendFactory cpu_factory(InstructionSet set, unsigned threads) {
  return [=](Ledger& ledger) { return make_cpu_backend(ledger, {threads, set}); };
}

// Every instruction set compiles the same loops, so only the fastest takes a suite of that size.
inline std::vector<BackendUnderTest> cpu_subjects(SuiteSize size) {
  std::vector<BackendUnderTest> all;
  for (const InstructionSet set : supported_instruction_sets()) {
    std::string name(name_of(set));
    std::erase_if(name, [](char c) { return c == '-' || c == ' '; });  // as GoogleTest requires
    all.push_back({.name = name,
                   .make = cpu_factory(set, 2),
                   .prefill = kCpuTolerances,
                   .decode = kCpuTolerances,
                   .size = all.empty() ? size : SuiteSize::small,
                   .twins = {cpu_factory(set, 1), cpu_factory(set, 5)}});
    // They share a name for their numerics, and so each other's stored caches.
    if (extends_avx2(set)) all.back().twins[0] = cpu_factory(InstructionSet::avx2, 1);
  }
  return all;
}

}  // namespace tokspur
