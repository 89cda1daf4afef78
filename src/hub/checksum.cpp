// The algorithms and their names for things are those of FIPS 180-4.
#include "hub/checksum.h"

#include <algorithm>
#include <bit>

#include "base/format.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__ARM_FEATURE_SHA2)
#include <arm_neon.h>
#endif

namespace tokspur {
namespace {

constexpr size_t kBlockBytes = 64;

// The fractions of the square roots of the first 8 primes, and of the cube roots of the first 64.
constexpr Checksum::State kSha256Start = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                          0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
constexpr uint32_t kSha256Rounds[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

template <size_t Size>
std::array<uint32_t, Size> schedule_from(const uint8_t* block) {
  std::array<uint32_t, Size> words{};
  for (size_t i = 0; i < kBlockBytes; ++i) words[i / 4] = words[i / 4] << 8 | block[i];
  return words;
}

void compress_sha1(Checksum::State& state, const uint8_t* blocks, size_t count) {
  constexpr uint32_t kStages[] = {0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6};
  for (; count > 0; --count, blocks += kBlockBytes) {
    auto w = schedule_from<80>(blocks);
    Checksum::State s = state;
    for (size_t t = 0; t < w.size(); ++t) {
      if (t >= 16) w[t] = std::rotl(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 1);
      uint32_t mix = s[1] ^ s[2] ^ s[3];
      if (t / 20 == 0) mix = (s[1] & s[2]) | (~s[1] & s[3]);
      if (t / 20 == 2) mix = (s[1] & s[2]) | (s[3] & (s[1] | s[2]));
      const uint32_t next = std::rotl(s[0], 5) + mix + s[4] + kStages[t / 20] + w[t];
      s = {next, s[0], std::rotl(s[1], 30), s[2], s[3]};
    }
    for (size_t i = 0; i < state.size(); ++i) state[i] += s[i];
  }
}

void compress_sha256(Checksum::State& state, const uint8_t* blocks, size_t count) {
  using std::rotr;
  for (; count > 0; --count, blocks += kBlockBytes) {
    auto w = schedule_from<64>(blocks);
    Checksum::State s = state;
    for (size_t t = 0; t < w.size(); ++t) {
      if (t >= 16) {
        w[t] = w[t - 16] + (rotr(w[t - 15], 7) ^ rotr(w[t - 15], 18) ^ w[t - 15] >> 3) + w[t - 7] +
               (rotr(w[t - 2], 17) ^ rotr(w[t - 2], 19) ^ w[t - 2] >> 10);
      }
      const auto [a, b, c, d, e, f, g, h] = s;
      const uint32_t t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) | (~e & g)) +
                          kSha256Rounds[t] + w[t];
      const uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) | (c & (a | b)));
      s = {t1 + t2, a, b, c, d + t1, e, f, g};
    }
    for (size_t i = 0; i < state.size(); ++i) state[i] += s[i];
  }
}

// In both of these a step is four rounds, and `w` holds the last sixteen words of the schedule.
#if defined(__x86_64__)

__attribute__((target("sha,ssse3"))) void compress_sha256_x86(Checksum::State& state,
                                                              const uint8_t* blocks, size_t count) {
  // The instructions want the state's words as (a, b, e, f) and (c, d, g, h), highest lane first.
  constexpr size_t kWordOfLane[] = {5, 4, 1, 0, 7, 6, 3, 2};
  alignas(16) uint32_t lanes[8];
  for (size_t i = 0; i < 8; ++i) lanes[i] = state[kWordOfLane[i]];
  auto* halves = reinterpret_cast<__m128i*>(lanes);
  const auto* constants = reinterpret_cast<const __m128i*>(kSha256Rounds);
  const __m128i big_endian = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
  for (; count > 0; --count, blocks += kBlockBytes) {
    __m128i abef = halves[0];
    __m128i cdgh = halves[1];
    __m128i w[4];
#pragma GCC unroll 16
    for (int step = 0; step < 16; ++step) {
      __m128i& words = w[step % 4];
      if (step < 4) {
        const auto* input = reinterpret_cast<const __m128i*>(blocks) + step;
        words = _mm_shuffle_epi8(_mm_loadu_si128(input), big_endian);
      } else {
        const __m128i seven_back = _mm_alignr_epi8(w[(step + 3) % 4], w[(step + 2) % 4], 4);
        words = _mm_add_epi32(_mm_sha256msg1_epu32(words, w[(step + 1) % 4]), seven_back);
        words = _mm_sha256msg2_epu32(words, w[(step + 3) % 4]);
      }
      const __m128i sums = _mm_add_epi32(words, _mm_loadu_si128(constants + step));
      cdgh = _mm_sha256rnds2_epu32(cdgh, abef, sums);
      abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(sums, 8));
    }
    halves[0] = _mm_add_epi32(halves[0], abef);
    halves[1] = _mm_add_epi32(halves[1], cdgh);
  }
  for (size_t i = 0; i < 8; ++i) state[kWordOfLane[i]] = lanes[i];
}

Checksum::Compress fastest_sha256() {
  unsigned features = 0;
  unsigned other = 0;
  __get_cpuid_count(7, 0, &other, &features, &other, &other);
  return (features & bit_SHA) != 0 ? compress_sha256_x86 : compress_sha256;
}

#elif defined(__ARM_FEATURE_SHA2)

void compress_sha256_arm(Checksum::State& state, const uint8_t* blocks, size_t count) {
  for (; count > 0; --count, blocks += kBlockBytes) {
    uint32x4_t abcd = vld1q_u32(&state[0]);
    uint32x4_t efgh = vld1q_u32(&state[4]);
    uint32x4_t w[4];
#pragma GCC unroll 16
    for (size_t step = 0; step < 16; ++step) {
      uint32x4_t& words = w[step % 4];
      words = step < 4 ? vreinterpretq_u32_u8(vrev32q_u8(vld1q_u8(blocks + 16 * step)))
                       : vsha256su1q_u32(vsha256su0q_u32(words, w[(step + 1) % 4]),
                                         w[(step + 2) % 4], w[(step + 3) % 4]);
      const uint32x4_t sums = vaddq_u32(words, vld1q_u32(kSha256Rounds + 4 * step));
      const uint32x4_t earlier = abcd;
      abcd = vsha256hq_u32(abcd, efgh, sums);
      efgh = vsha256h2q_u32(efgh, earlier, sums);
    }
    vst1q_u32(&state[0], vaddq_u32(vld1q_u32(&state[0]), abcd));
    vst1q_u32(&state[4], vaddq_u32(vld1q_u32(&state[4]), efgh));
  }
}

Checksum::Compress fastest_sha256() { return compress_sha256_arm; }

#else

Checksum::Compress fastest_sha256() { return compress_sha256; }

#endif

}  // namespace

Checksum Checksum::sha256() { return {fastest_sha256(), kSha256Start, 8}; }

Checksum Checksum::portable_sha256() { return {compress_sha256, kSha256Start, 8}; }

Checksum Checksum::git_blob(uint64_t size) {
  Checksum sum(compress_sha1, {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}, 5);
  sum.add(formatted("blob {}", size) + '\0');
  return sum;
}

void Checksum::add(std::string_view bytes) {
  const auto compress = [&](std::string_view blocks) {
    compress_(state_, reinterpret_cast<const uint8_t*>(blocks.data()), blocks.size() / kBlockBytes);
  };
  size_ += bytes.size();
  const size_t taken = std::min(bytes.size(), kBlockBytes - partial_block_.size());
  partial_block_ += bytes.substr(0, taken);
  if (partial_block_.size() < kBlockBytes) return;
  bytes.remove_prefix(taken);
  compress(partial_block_);
  compress(bytes);
  partial_block_ = bytes.substr(bytes.size() / kBlockBytes * kBlockBytes);
}

std::string Checksum::hex() const {
  std::string padding = "\x80";
  while ((size_ + padding.size() + 8) % kBlockBytes != 0) padding += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) padding += static_cast<char>(size_ * 8 >> shift);
  Checksum padded = *this;
  padded.add(padding);
  std::string digits;
  for (size_t i = 0; i < words_; ++i) digits += formatted("{:08x}", padded.state_[i]);
  return digits;
}

}  // namespace tokspur
