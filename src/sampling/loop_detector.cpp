#include "sampling/loop_detector.h"

#include <algorithm>
#include <utility>

namespace tokspur {
namespace {

constexpr std::string_view kDecimalDigits = "0123456789";

std::string without_escapes(std::string_view text) {
  std::string plain;
  bool escaped = false;
  for (const char byte : text) {
    const size_t letter = escaped ? std::string_view("ntr").find(byte) : std::string_view::npos;
    escaped = byte == '\\';
    if (!escaped) plain += letter == std::string_view::npos ? byte : "\n\t\r"[letter];
  }
  return plain;
}

// Without a patch's sign, or the line number that an agent's tool has put before it.
std::string_view without_margin(std::string_view line) {
  constexpr std::array<std::string_view, 5> kMarks = {"\t", "→", ":", "|", " |"};
  for (;;) {  // a line may itself start as if it were numbered
    line.remove_prefix(std::min(line.find_first_not_of(" +-"), line.size()));
    const size_t digits = std::min(line.find_first_not_of(kDecimalDigits), line.size());
    const auto mark = std::find_if(kMarks.begin(), kMarks.end(), [&](std::string_view one) {
      return digits > 0 && line.substr(digits).starts_with(one);
    });
    if (mark == kMarks.end()) return line;
    line.remove_prefix(digits + mark->size());
  }
}

// What a file has in common with its copy in a listing, a JSON string or a patch.
std::string copied_content(std::string_view text) {
  const std::string plain = without_escapes(text);
  std::string content;
  for (size_t at = 0; at < plain.size();) {
    const size_t end = std::min(plain.find('\n', at), plain.size());
    for (const char byte : without_margin(std::string_view(plain).substr(at, end - at))) {
      if (byte != ' ' && byte != '\t' && byte != '\r') content += byte;
    }
    content += '\n';
    at = end + 1;
  }
  return content;
}

// The share of `text` that `source` holds as many times as `text` does, from a sample of its
// pieces.
double copied_share(std::string_view text, std::string_view source) {
  constexpr size_t kPieceBytes = 12;
  constexpr size_t kMostSamples = 8192;
  struct Counts {
    double samples = 0;
    double in_text = 0;
    double in_source = 0;
  };
  std::unordered_map<std::string_view, Counts> pieces;
  double samples = 0;
  for (size_t at = 0; at + kPieceBytes <= text.size(); at += text.size() / kMostSamples + 1) {
    ++pieces[text.substr(at, kPieceBytes)].samples;
    ++samples;
  }
  const auto count = [&](std::string_view whole, double Counts::* total) {
    for (size_t at = 0; at + kPieceBytes <= whole.size(); ++at) {
      const auto piece = pieces.find(whole.substr(at, kPieceBytes));
      if (piece != pieces.end()) ++(piece->second.*total);
    }
  };
  count(text, &Counts::in_text);
  count(source, &Counts::in_source);
  double share = 0;
  for (const auto& [piece, counts] : pieces) {
    share += counts.samples / samples * std::min(1.0, counts.in_source / counts.in_text);
  }
  return share;
}

}  // namespace

std::optional<uint64_t> LoopDetector::RecentValues::exchange(uint64_t key, uint64_t value) {
  constexpr size_t kGeneration = 16'384;
  if (newer_.size() == kGeneration) older_ = std::exchange(newer_, {});
  const auto [entry, is_new] = newer_.try_emplace(key, value);
  if (!is_new) return std::exchange(entry->second, value);
  const auto old = older_.find(key);
  return old != older_.end() ? std::optional(old->second) : std::nullopt;
}

uint64_t LoopDetector::Grams::add(uint64_t unit, uint64_t place) {
  std::copy(units_.begin() + 1, units_.end(), units_.begin());
  units_.back() = unit;
  const std::string_view gram(reinterpret_cast<const char*>(units_.data()), sizeof units_);
  return ends_.exchange(std::hash<std::string_view>()(gram), place).value_or(0);
}

bool LoopDetector::add(std::string_view bytes) {
  constexpr int kLongestNumber = 18;    // digits
  constexpr size_t kSureRepeats = 512;  // tokens; a file that is written twice seldom has as many
  std::string_view rest = bytes;
  do {
    const size_t length = std::min(rest.find_first_of(kDecimalDigits), rest.size());
    if (length > 0 || rest.empty()) {
      end_number();
      add_unit(std::hash<std::string_view>()(rest.substr(0, length)));
      rest.remove_prefix(length);
    } else {
      number_ = 10 * number_ + (rest[0] - '0');
      if (++digits_ == kLongestNumber) end_number();
      rest.remove_prefix(1);
    }
  } while (!rest.empty());

  run_.text += bytes;
  ++tokens_;
  ++run_.tokens;
  run_.period += repeats_run_ ? 0 : 1;
  run_.repeats = repeats_run_ ? run_.repeats + 1 : 0;
  // A loop's first round comes before its run, and is as long as the period.
  const size_t repeated = run_.lead + run_.tokens;
  const bool went_round = run_.repeats >= run_.period && repeated + run_.period >= kLoopTokens;
  const bool goes_round = run_.repeats >= kSureRepeats && repeated >= kLoopTokens;
  return (went_round || goes_round) && !is_copy();
}

void LoopDetector::end_number() {
  if (std::exchange(digits_, 0) == 0) return;
  const uint64_t number = std::exchange(number_, 0);
  add_unit(number, number - numbers_.exchange(surroundings_, number).value_or(number - 1));
}

// Only a number has a step.
void LoopDetector::add_unit(uint64_t unit, std::optional<uint64_t> step) {
  surroundings_ = surroundings_ << 16 | (step ? 0 : unit & 0xffff);
  ++units_;
  const uint64_t last =
      std::max(as_written_.add(unit, units_), by_steps_.add(step.value_or(unit), units_));
  const size_t gram_start = std::exchange(unit_ends_[units_ % kGramUnits], tokens_);
  if (last == 0) run_ = {.first_unit = units_ + 1, .lead = tokens_ - gram_start};
  repeats_run_ = last >= run_.first_unit;
}

// A copy is mostly in the source, and goes past it by less than a loop's length.
bool LoopDetector::is_copy() {
  constexpr double kLeastStep = 32;  // tokens between readings of the source
  if (run_.tokens < run_.next_check) return true;
  const auto tokens = static_cast<double>(run_.tokens);
  const double copied = tokens * copied_share(copied_content(run_.text), copied_content(source_()));
  const double spare = std::min<double>(copied, kLoopTokens) - (tokens - copied);
  if (spare <= 0) return false;
  run_.next_check = run_.tokens + static_cast<size_t>(std::max(spare, kLeastStep));
  return true;
}

}  // namespace tokspur
