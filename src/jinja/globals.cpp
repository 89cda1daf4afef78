// The functions that transformers gives every template.
#include <ctime>
#include <string>

#include "base/format.h"
#include "jinja/bounds.h"
#include "jinja/builtins.h"
#include "jinja/printing.h"

namespace tokspur::jinja {
namespace {

constexpr size_t kLongestRange = 100'000;  // as in Jinja's sandbox

Value global_range(const Value&, const Parameters& given) {
  const int64_t stop = given[given.has(1) ? 1 : 0].whole();
  const int64_t step = given.whole_or(2, 1);
  if (step == 0) fail("the step of a range is zero");
  Values numbers;
  for (int64_t i = given.has(1) ? given[0].whole() : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == kLongestRange) {
      fail(formatted("a range has more than {} items", kLongestRange));
    }
    numbers.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::sequence(std::move(numbers), Flavor::range);
}

Value global_dict(const Value&, const Parameters& given) {
  const Values& sources = given.all().positional;
  if (sources.size() > 1) fail("dict() takes one positional argument at most");
  Mapping entries;
  for (const Value& source : sources) {
    for (const Value& item :
         source.is(Kind::mapping) ? pairs_of(source.mapping()) : items_of(source)) {
      const Values pair = items_of(item);
      if (pair.size() != 2) fail("dict() needs pairs");
      entries.set(pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : given.all().named.entries()) entries.set(key, value);
  return Value::mapping(std::move(entries));
}

Value global_raise(const Value&, const Parameters& given) {
  throw Refusal(std::string(printed(given[0]).view()));
}

Value global_strftime(const Value&, const Parameters& given) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  Text date;
  date.append_rewritten(given[0].text(), [&](std::string_view pattern, std::string& out) {
    std::string buffer(64 + 16 * pattern.size(), '\0');
    out.append(buffer, 0,
               std::strftime(buffer.data(), buffer.size(), std::string(pattern).c_str(), &local));
  });
  return Value::string(std::move(date));
}

constexpr Builtin kGlobals[] = {
    {"range", "start stop? step?", global_range},
    {"dict", "*", global_dict},
    {"namespace", "*", global_dict},  // the evaluator makes the result changeable
    {"raise_exception", "message", global_raise},
    {"strftime_now", "format", global_strftime},
};

}  // namespace

const Builtin* find_global(std::string_view name) { return find_builtin(kGlobals, name); }

}  // namespace tokspur::jinja
