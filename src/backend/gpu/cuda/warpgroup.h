// Hopper's own matrix primitive, and the bulk copies that feed it. The four simdgroups of a
// warpgroup each multiply their own Left by the same 128 tokens in threadgroup memory. The sums
// have the bytes that fragment.h gives.
#pragma once

FN uint shared_address(const void* pointer) { return uint(__cvta_generic_to_shared(pointer)); }

// Neither sees this thread's stores to threadgroup memory before that.
FN void publish_to_copies_and_products() {
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

// A barrier in threadgroup memory. A turn ends when so many threads, and the bytes that they
// announced, have arrived.
struct Arrivals {
  ulong state;

  FN void start(uint threads) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(threads)
                 : "memory");
    publish_to_copies_and_products();
  }

  FN void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :
                 : "r"(shared_address(this))
                 : "memory");
  }

  FN void arrive_expecting(uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Both copy in the background, and the bytes arrive here. The second is as load_once().
  FN void copy(uint4* to, const uint4* from, uint bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(this))
        : "memory");
  }
  FN void copy_once(uint4* to, const uint4* from, uint bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1], %2, [%3], %4;"
        :
        : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(this)),
          "l"(evict_first())
        : "memory");
  }

  FN void await(uint turn) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }"
        :
        : "r"(shared_address(this)), "r"(turn % 2)
        : "memory");
  }
};

// Products run in the background, in batches. A batch reads its Lefts until it has been awaited.
FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
FN void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }
template <int UNFINISHED>
FN void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(UNFINISHED) : "memory");
}

#define SUMS_OPERANDS(s)                                                                     \
  "+f"((s).top.x), "+f"((s).top.y), "+f"((s).bottom.x), "+f"((s).bottom.y), "+f"((s).top.z), \
      "+f"((s).top.w), "+f"((s).bottom.z), "+f"((s).bottom.w)

// Keeps the compiler from finishing a Left in the middle of a batch.
FN void settle(Left& left) {
  UNROLL for (int i = 0; i < 4; ++i)
    asm volatile("" : "+r"(left.top[i]), "+r"(left.bottom[i]));
}

// Keeps the compiler from reading the sums before this.
FN void take_sums(Sums& sums) { asm volatile("" : SUMS_OPERANDS(sums) : : "memory"); }

// Adds the words `word` and `word + 1` of a slice, for 128 tokens. `slice` is that of the first
// eight tokens, as TransposeActivations lays it out, and the next eight are a step further.
FN void multiply_words(Sums* sums, const Left& left, int word, const uint4* slice) {
  constexpr ulong kStrides = ulong(kStepChunks) << 32 | kBlockChunks / 4 << 16;  // in chunks
  const ulong descriptor =
      kStrides | ((shared_address(slice) >> 4 & 0x3fff) + word * kBlockChunks / 4);
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
      : SUMS_OPERANDS(sums[0]), SUMS_OPERANDS(sums[1]), SUMS_OPERANDS(sums[2]),
        SUMS_OPERANDS(sums[3]), SUMS_OPERANDS(sums[4]), SUMS_OPERANDS(sums[5]),
        SUMS_OPERANDS(sums[6]), SUMS_OPERANDS(sums[7])
      : "r"(left.top[word]), "r"(left.bottom[word]), "r"(left.top[word + 1]),
        "r"(left.bottom[word + 1]), "l"(descriptor));
}
