// What this machine's processor has, and how fast it is.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <fstream>
#include <set>
#include <string>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>
#endif
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "base/error.h"
#include "base/format.h"
#include "base/parallel.h"
#include "base/worker_pool.h"

namespace tokspur {
namespace {

// Null if this processor cannot run them.
const cpu::Kernels* runnable_kernels(InstructionSet set) {
#if defined(__x86_64__)
  std::array<unsigned, 4> id{};
  __cpuid(1, id[0], id[1], id[2], id[3]);
  if (set == InstructionSet::avx2 && __builtin_cpu_supports("avx2") && (id[2] & bit_FMA) != 0 &&
      (id[2] & bit_F16C) != 0) {
    return &cpu::kAvx2Kernels;
  }
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    if (set == InstructionSet::avx512) return &cpu::kAvx512Kernels;
    if (set == InstructionSet::vnni && __builtin_cpu_supports("avx512vnni")) {
      return &cpu::kVnniKernels;
    }
  }
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  if (set == InstructionSet::neon) return &cpu::kNeonKernels;
#elif defined(__aarch64__) && defined(__linux__)
  if (set == InstructionSet::neon && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    return &cpu::kNeonKernels;
  }
#endif
  return set == InstructionSet::portable ? &cpu::kPortableKernels : nullptr;
}

// Efficiency cores and a core's second hardware thread add little, and hold up the rest.
// Returns 0 if the system does not say.
unsigned fast_cores() {
  unsigned count = 0;
#if defined(__APPLE__)
  for (int level = 0;; ++level) {
    const std::string prefix = formatted("hw.perflevel{}.", level);
    std::array<char, 64> name{};
    size_t name_size = name.size() - 1;
    unsigned cores = 0;
    size_t cores_size = sizeof cores;
    if (sysctlbyname((prefix + "physicalcpu").c_str(), &cores, &cores_size, nullptr, 0) != 0) break;
    sysctlbyname((prefix + "name").c_str(), name.data(), &name_size, nullptr, 0);
    if (std::string_view(name.data()) != "Efficiency") count += cores;
  }
#elif defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  std::set<std::string> cores;
  for (int id = 0; id < CPU_SETSIZE; ++id) {
    if (!CPU_ISSET(id, &allowed)) continue;
    std::ifstream file(
        formatted("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", id));
    std::string siblings;
    if (file >> siblings) cores.insert(siblings);
  }
  count = static_cast<unsigned>(cores.size());
  // A container's quota: microseconds of processor time for each period, or "max".
  std::ifstream limit("/sys/fs/cgroup/cpu.max");
  unsigned quota = 0;
  unsigned period = 0;
  if (limit >> quota >> period && period > 0) count = std::min(count, divide_up(quota, period));
#endif
  return count;
}

// The best rate of several jobs, in the units that `task` returns.
template <class Task>
double best_rate(WorkerPool& pool, uint32_t tasks, const Task& task) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(200);
  double best = 0;
  for (Clock::time_point start = Clock::now(); start < deadline; start = Clock::now()) {
    std::atomic<size_t> units = 0;
    pool.run(tasks, [&](uint32_t index) { units += task(index); });
    const std::chrono::duration<double> seconds = Clock::now() - start;
    best = std::max(best, static_cast<double>(units) / seconds.count());
  }
  return best;
}

}  // namespace

std::string_view name_of(InstructionSet set) {
  constexpr std::array<std::string_view, 5> kNames = {"portable", "AVX2", "AVX-512", "AVX-512 VNNI",
                                                      "NEON"};
  return kNames[static_cast<size_t>(set)];
}

std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> sets;
  for (const auto set : {InstructionSet::vnni, InstructionSet::avx512, InstructionSet::avx2,
                         InstructionSet::neon, InstructionSet::portable}) {
    if (runnable_kernels(set) != nullptr) sets.push_back(set);
  }
  return sets;
}

const cpu::Kernels& cpu::kernels_for(InstructionSet set) {
  const Kernels* kernels = runnable_kernels(set);
  if (kernels == nullptr) throw Error(formatted("this processor lacks {}", name_of(set)));
  return *kernels;
}

unsigned default_thread_count() {
  const unsigned cores = fast_cores();
  return cores > 0 ? cores : usable_processors();
}

CpuLimits measure_cpu_limits(Ledger& ledger, const CpuOptions& options) {
  constexpr uint32_t kPieces = 256;
  constexpr size_t kPieceBytes = 1 << 20;
  const cpu::Kernels& kernels = cpu::kernels_for(options.instruction_set);
  const std::unique_ptr<Backend> owner = make_cpu_backend(ledger, {.threads = 1});
  const std::unique_ptr<Buffer> memory = owner->allocate(kPieces * kPieceBytes, Use::weights);
  const auto piece = [&](uint32_t i) { return memory->all().part(i * kPieceBytes, kPieceBytes); };
  WorkerPool pool(options.threads);
  // Pages that were never written would all be one page of zeros, in the cache.
  pool.run(kPieces, [&](uint32_t i) { std::memset(piece(i).address, 1, kPieceBytes); });
  return {
      best_rate(pool, kPieces, [&](uint32_t i) { return kernels.probe_memory(piece(i)); }),
      best_rate(pool, 32 * pool.threads(), [&](uint32_t) { return kernels.probe_arithmetic(); })};
}

}  // namespace tokspur
