// The helpers of kernels/dialect.h on NVIDIA GPUs.
#pragma once

// nvcc spends two instructions on this expression unless told otherwise.
FN uint and_or(uint value, uint mask, uint bits) {
  uint out;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(out) : "r"(value), "r"(mask), "r"(bits));
  return out;
}

// The cache policy for weights, which would otherwise push states and activations out of L2.
FN ulong evict_first() {
  ulong policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// The compiler knows which memory a pointer is in, so these do not branch.
FN uint4 load_once(const uint4* from) {
  if (__isShared(from)) return *from;
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from), "l"(evict_first()));
  return v;
}

FN uint load_once(const uint* from) {
  if (__isShared(from)) return *from;
  uint v;
  asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(v) : "l"(from));
  return v;
}

FN uint load_once(const ushort* from) {
  if (__isShared(from)) return *from;
  uint v;
  asm volatile("ld.global.nc.L1::no_allocate.u16 %0, [%1];" : "=r"(v) : "l"(from));
  return v;
}

FN uint load_fresh(const uint* from) {
  uint v;
  asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(v) : "l"(from) : "memory");
  return v;
}

FN void prefetch(const float* from) { asm volatile("prefetch.global.L2 [%0];" : : "l"(from)); }

// A copy of what a loop loaded in its turn before. A plain one would be moved up into that turn,
// where it waits for the load. `zero` must be one that the compiler cannot know.
template <class T>
FN void take_loaded(T& to, const T& from, uint zero) {
  UNROLL for (uint i = 0; i < sizeof(T) / sizeof(uint); ++i)
    asm("xor.b32 %0, %1, %2;" : "=r"(((uint*)&to)[i]) : "r"(((const uint*)&from)[i]), "r"(zero));
}

FN void stage(uint4* to, const uint4* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(uint(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
}

FN void finish_staging() { asm volatile("cp.async.wait_all;" : : : "memory"); }

// From Hopper on, a dispatch may take its place on the GPU while the one before still runs.
FN void admit_next_dispatch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FN void await_earlier_dispatches() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}
