// Notices that a reply has stopped saying anything new.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace tokspur {

// The reply is read as units: numbers, and the other pieces of tokens. An n-gram of units is old if
// it has come before, either as it stands or with each number's step from the last one in the same
// surroundings, so that a counter repeats like a word. A run is what follows the last new n-gram.
class LoopDetector {
 public:
  // A loop is ended within 4,096 tokens. Where it began is only known roughly.
  static constexpr size_t kLoopTokens = 4032;

  // `source` gives the text that the reply may copy. It is called only once a run is long.
  explicit LoopDetector(std::function<std::string()> source) : source_(std::move(source)) {}

  // Takes the next token's bytes. Returns whether the reply is a loop, and should end there.
  bool add(std::string_view bytes);

 private:
  static constexpr size_t kGramUnits = 24;

  // Keeps at least the 16,384 keys that were set last, which bounds the period of a loop.
  class RecentValues {
   public:
    std::optional<uint64_t> exchange(uint64_t key, uint64_t value);

   private:
    std::unordered_map<uint64_t, uint64_t> newer_;
    std::unordered_map<uint64_t, uint64_t> older_;
  };

  class Grams {
   public:
    // Returns the place where the n-gram that this unit ends last ended, or 0. Places start at 1.
    uint64_t add(uint64_t unit, uint64_t place);

   private:
    std::array<uint64_t, kGramUnits> units_{};
    RecentValues ends_;
  };

  struct Run {
    uint64_t first_unit = 0;
    size_t lead = 0;  // tokens of the n-gram before it
    std::string text;
    size_t tokens = 0;
    size_t period = 0;      // tokens that repeat only what came before the run
    size_t repeats = 0;     // the latest tokens, which repeat the run itself
    size_t next_check = 0;  // a number of tokens, up to which the source accounts for the run
  };

  void end_number();
  void add_unit(uint64_t unit, std::optional<uint64_t> step = std::nullopt);
  bool is_copy();

  std::function<std::string()> source_;
  uint64_t number_ = 0;
  int digits_ = 0;             // of the number being read
  uint64_t surroundings_ = 0;  // 16 bits for each of the last units, with all numbers alike
  RecentValues numbers_;       // by their surroundings
  size_t tokens_ = 0;
  uint64_t units_ = 0;
  std::array<size_t, kGramUnits> unit_ends_{};  // of the last units, in tokens, as a ring
  Grams as_written_;
  Grams by_steps_;
  bool repeats_run_ = false;
  Run run_;
};

}  // namespace tokspur
