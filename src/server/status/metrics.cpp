#include "server/status/metrics.h"

#include <utility>
#include <vector>

#include "base/format.h"

namespace tokspur {
namespace {

struct MetricSample {
  std::string labels;
  std::string json;  // a number or a flag; empty if absent

  MetricSample(std::string label_text, const Field& value)
      : labels(std::move(label_text)), json(value.json()) {}
  MetricSample(const Field& value) : json(value.json()) {}
  MetricSample(size_t count) : json(std::to_string(count)) {}
};

class Exposition {
 public:
  // A name that ends in _total is a counter's.
  void add(std::string_view name, std::string_view help, const std::vector<MetricSample>& samples) {
    std::string lines;
    for (const auto& [labels, json] : samples) {
      if (json.empty()) continue;
      const std::string number = json == "true" ? "1" : json == "false" ? "0" : json;
      lines +=
          formatted("tokspur_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}", number);
    }
    if (lines.empty()) return;
    text_ += formatted("# HELP tokspur_{0} {1}\n# TYPE tokspur_{0} {2}\n{3}", name, help,
                       name.ends_with("_total") ? "counter" : "gauge", lines);
  }

  std::string text() const { return text_; }

 private:
  std::string text_;
};

// The values are our own words, which need no escaping.
std::string label(std::string_view name, std::string_view value) {
  return formatted("{}=\"{}\"", name, value);
}

void add_request_metrics(Exposition& out, const Field& turns, const Field& queue) {
  out.add("turns_total", "Turns that have ended, in any way.", {turns["count"]});
  out.add("turns_cancelled_total", "Turns whose client left.", {turns["cancelled"]});
  out.add("turns_failed_total", "Turns that ended in an error.", {turns["failed"]});
  out.add("turns_running", "Turns being served.", {queue["running"].given() ? size_t{1} : 0});
  out.add("turns_waiting", "Turns in the queue.", {queue["waiting"].items().size()});
  std::vector<MetricSample> tokens;
  for (const std::string kind : {"reused", "read", "generated"}) {
    tokens.emplace_back(label("kind", kind), turns[kind + "_tokens"]);
  }
  out.add("tokens_total", "Tokens of turns that have ended.", tokens);
  std::vector<MetricSample> seconds;
  for (const std::string phase : {"queued", "prompt", "reply"}) {
    seconds.emplace_back(label("phase", phase), turns[phase + "_seconds"]);
  }
  out.add("turn_seconds_total", "Time spent by turns that have ended.", seconds);
}

void add_memory_metrics(Exposition& out, const Field& memory) {
  std::vector<MetricSample> ceilings;
  std::vector<MetricSample> uses;
  for (const auto& [name, ledger] : {std::pair("host", memory), std::pair("gpu", memory["gpu"])}) {
    ceilings.emplace_back(label("ledger", name), ledger["ceiling_bytes"]);
    for (const std::string use : {"weights", "kv", "state", "scratch", "request", "process"}) {
      uses.emplace_back(label("ledger", name) + "," + label("use", use), ledger[use + "_bytes"]);
    }
  }
  out.add("memory_ceiling_bytes", "The most that the ledger grants.", ceilings);
  out.add("memory_used_bytes", "What the ledger has granted.", uses);
  out.add("memory_footprint_bytes", "The process, as the system counts it.",
          {memory["footprint_bytes"]});
  out.add("refusing_work", "Whether memory pressure stops new turns.", {memory["refusing_work"]});
}

}  // namespace

std::string prometheus_text(const Field& status) {
  Exposition out;
  add_request_metrics(out, status["turns"], status["queue"]);
  add_memory_metrics(out, status["memory"]);
  const Field cache = status["cache"];
  out.add("cache_tokens", "Tokens of context held in memory.", {cache["tokens"]});
  out.add("cache_misses_total", "Turns that read known text again.", {cache["miss_count"]});
  out.add("cache_evictions_total", "Saved sequences that were dropped.", {cache["evictions"]});
  const Field disk = status["disk"];
  out.add("disk_used_bytes", "The size of the disk cache.", {disk["used_bytes"]});
  out.add("disk_restored_tokens_total", "Tokens restored from disk.", {disk["restored_tokens"]});
  for (const std::string figure : {"proposed", "accepted"}) {
    std::vector<MetricSample> sources;
    for (const std::string source : {"lookup", "draft"}) {
      sources.emplace_back(label("source", source), status["speculation"][source][figure]);
    }
    out.add("speculation_" + figure + "_tokens_total", "Guessed tokens that were " + figure + ".",
            sources);
  }
  return out.text();
}

}  // namespace tokspur
