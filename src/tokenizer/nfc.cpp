#include "tokenizer/nfc.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "tokenizer/unicode.h"
#include "tokenizer/utf8.h"

namespace tokspur {
namespace {

// Normalises one cluster at a time: a character and the unstable ones that follow it.
class ClusterNormalizer {
 public:
  explicit ClusterNormalizer(NfcVersion version) : version_(version) {}

  bool unstable(char32_t code_point) const {
    return tables_.properties(code_point).nfc_unstable() && known(code_point);
  }

  // The result lasts until the next call.
  std::string_view normalize(std::string_view cluster) {
    parts_.clear();
    for (size_t offset = 0; offset < cluster.size();) {
      const Utf8Character character = decode_utf8(cluster, offset);
      decompose(character.code_point);
      offset += character.size;
    }
    reorder();
    compose();
    result_.clear();
    for (const Part& part : parts_) append_utf8(result_, part.code_point);
    return result_;
  }

 private:
  struct Part {
    char32_t code_point;
    uint8_t combining_class;  // zero for a starter
  };

  bool known(char32_t code_point) const {
    return version_ != NfcVersion::unicode_9 || !tables_.properties(code_point).after_unicode_9();
  }

  void decompose(char32_t code_point) {
    if (!known(code_point)) {
      parts_.push_back({code_point, 0});
    } else if (const auto pair = decomposition(code_point)) {
      decompose(pair->first);
      if (pair->second != 0) decompose(pair->second);
    } else {
      parts_.push_back({code_point, combining_class(code_point)});
    }
  }

  void reorder() {
    const auto is_starter = [](Part part) { return part.combining_class == 0; };
    const auto by_class = [](Part a, Part b) { return a.combining_class < b.combining_class; };
    for (auto run = parts_.begin(); run != parts_.end();) {
      run = std::find_if_not(run, parts_.end(), is_starter);
      const auto end = std::find_if(run, parts_.end(), is_starter);
      if (end - run > 1) std::stable_sort(run, end, by_class);
      run = end;
    }
  }

  void compose() {
    size_t kept = 0;
    Part* starter = nullptr;
    for (const Part part : parts_) {
      // Only marks of a lower class may stand between a pair.
      if (starter != nullptr && (starter == &parts_[kept - 1] ||
                                 parts_[kept - 1].combining_class < part.combining_class)) {
        const std::optional<char32_t> composite = composition(starter->code_point, part.code_point);
        if (composite && known(*composite)) {
          starter->code_point = *composite;
          continue;
        }
      }
      if (part.combining_class == 0) starter = &parts_[kept];
      parts_[kept++] = part;
    }
    parts_.resize(kept);
  }

  const UnicodeTables& tables_ = UnicodeTables::instance();
  NfcVersion version_;
  std::vector<Part> parts_;
  std::string result_;
};

}  // namespace

std::string to_nfc(std::string_view text, NfcVersion version, std::span<size_t> offsets) {
  ClusterNormalizer normalizer(version);
  std::string result;
  result.reserve(text.size());
  size_t copied = 0;  // of the text
  auto next_offset = offsets.begin();
  const auto copy_up_to = [&](size_t end) {
    for (; next_offset != offsets.end() && *next_offset <= end; ++next_offset) {
      *next_offset = result.size() + (*next_offset - copied);
    }
    result += text.substr(copied, end - copied);
  };

  size_t cluster = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = decode_utf8(text, at);
    if (!normalizer.unstable(character.code_point)) {
      cluster = character.state == Utf8Character::State::valid ? at : at + character.size;
      at += character.size;
      continue;
    }
    while (at < text.size()) {
      const Utf8Character next = decode_utf8(text, at);
      if (!normalizer.unstable(next.code_point)) break;
      at += next.size;
    }
    const std::string_view before = text.substr(cluster, at - cluster);
    const std::string_view after = normalizer.normalize(before);
    if (after == before) continue;
    copy_up_to(cluster);
    for (; next_offset != offsets.end() && *next_offset < at; ++next_offset) {
      *next_offset = result.size();
    }
    result += after;
    copied = at;
  }
  copy_up_to(text.size());
  return result;
}

}  // namespace tokspur
