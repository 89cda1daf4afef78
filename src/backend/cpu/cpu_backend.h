// The tuned back end for processors: vector kernels on a pool of threads.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "memory/ledger.h"

namespace tokspur {

enum class InstructionSet : uint8_t { portable, avx2, avx512, vnni, neon };

std::string_view name_of(InstructionSet set);

constexpr bool extends_avx2(InstructionSet set) {
  return set == InstructionSet::avx512 || set == InstructionSet::vnni;
}

// Those that this processor runs, the fastest first. `portable` is always among them.
std::vector<InstructionSet> supported_instruction_sets();

// One thread for each fast core that this process may use.
unsigned default_thread_count();

struct CpuOptions {
  unsigned threads = default_thread_count();  // at least 1; the calling thread is one of them
  InstructionSet instruction_set = supported_instruction_sets().front();
};

std::unique_ptr<Backend> make_cpu_backend(Ledger& ledger, const CpuOptions& options = {});

// What no kernel can exceed with these options: the best of several samples.
struct CpuLimits {
  double read_bytes_per_second = 0;       // from main memory
  double int8_operations_per_second = 0;  // a multiply and an add count as two
};

// Takes about half a second and, for that time, 256 MiB from the ledger.
CpuLimits measure_cpu_limits(Ledger& ledger, const CpuOptions& options = {});

}  // namespace tokspur
