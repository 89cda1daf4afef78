#include "tokenizer/unicode.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <unordered_map>

namespace tokspur {
namespace {

#include "tokenizer/unicode_tables.inc"

// A Hangul syllable's number is (lead * kVowels + vowel) * kTails + tail, where tail 0 is none.
constexpr char32_t kFirstSyllable = 0xac00;
constexpr char32_t kFirstLead = 0x1100;
constexpr char32_t kFirstVowel = 0x1161;
constexpr char32_t kNoTail = 0x11a7;
constexpr char32_t kLeads = 19;
constexpr char32_t kVowels = 21;
constexpr char32_t kTails = 28;
constexpr char32_t kSyllables = kLeads * kVowels * kTails;

constexpr uint64_t kPartMask = (1 << 20) - 1;

uint8_t value_in_runs(std::span<const uint32_t> runs, char32_t code_point) {
  const auto next = std::upper_bound(runs.begin(), runs.end(), code_point << 8 | 0xff);
  return static_cast<uint8_t>(*std::prev(next));
}

}  // namespace

const UnicodeTables& UnicodeTables::instance() {
  static const UnicodeTables kTables;
  return kTables;
}

UnicodeTables::UnicodeTables() {
  const uint32_t* run = kPropertyRuns;
  for (uint32_t code_point = 0; code_point < basic_plane_.size(); ++code_point) {
    if (run[1] >> 8 == code_point) ++run;
    basic_plane_[code_point] = static_cast<uint8_t>(*run);
  }
}

uint8_t UnicodeTables::search(char32_t code_point) {
  return value_in_runs(kPropertyRuns, code_point);
}

uint8_t combining_class(char32_t code_point) {
  return value_in_runs(kCombiningClassRuns, code_point);
}

std::optional<std::pair<char32_t, char32_t>> decomposition(char32_t code_point) {
  if (const char32_t syllable = code_point - kFirstSyllable; syllable < kSyllables) {
    const char32_t tail = syllable % kTails;
    if (tail != 0) return {{code_point - tail, kNoTail + tail}};
    return {{kFirstLead + syllable / kTails / kVowels, kFirstVowel + syllable / kTails % kVowels}};
  }
  const uint64_t* entry = std::lower_bound(std::begin(kDecompositions), std::end(kDecompositions),
                                           uint64_t{code_point} << 41);
  if (entry == std::end(kDecompositions) || *entry >> 41 != code_point) return std::nullopt;
  return {{static_cast<char32_t>(*entry >> 21 & kPartMask),
           static_cast<char32_t>(*entry >> 1 & kPartMask)}};
}

std::optional<char32_t> composition(char32_t first, char32_t second) {
  if (first - kFirstLead < kLeads && second - kFirstVowel < kVowels) {
    return kFirstSyllable + ((first - kFirstLead) * kVowels + second - kFirstVowel) * kTails;
  }
  if (const char32_t syllable = first - kFirstSyllable;
      syllable < kSyllables && syllable % kTails == 0 && second - kNoTail - 1 < kTails - 1) {
    return first + second - kNoTail;
  }
  static const auto kComposites = [] {
    std::unordered_map<uint64_t, char32_t> composites;
    for (const uint64_t entry : kDecompositions) {
      const uint64_t pair = (entry >> 21 & kPartMask) << 32 | (entry >> 1 & kPartMask);
      if ((entry & 1) != 0) composites[pair] = static_cast<char32_t>(entry >> 41);
    }
    return composites;
  }();
  const auto found = kComposites.find(uint64_t{first} << 32 | second);
  if (found == kComposites.end()) return std::nullopt;
  return found->second;
}

}  // namespace tokspur
