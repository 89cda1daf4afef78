// tokspur bench --perplexity
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/byte_order_mark.h"
#include "base/format.h"
#include "base/log.h"
#include "base/mapped_file.h"
#include "base/system.h"
#include "cli/commands.h"
#include "engine/served_model.h"
#include "runtime/loading.h"
#include "server/json.h"
#include "tokenizer/utf8.h"

namespace tokspur {
namespace {

constexpr uint32_t kRowsScoredAtOnce = 16;
constexpr size_t kFewestTokens = 6;  // which give two to score

// Of the negative log-likelihoods of the tokens scored so far.
struct Surprise {
  uint64_t count = 0;
  double sum = 0;
  double squares = 0;

  void add(std::span<const float> logits, Token next) {
    const float top = *std::max_element(logits.begin(), logits.end());
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - top);
    const double surprise = std::log(total) + top - logits[next];
    ++count;
    sum += surprise;
    squares += surprise * surprise;
  }
  double perplexity() const { return std::exp(sum / static_cast<double>(count)); }
  double standard_error() const {
    const auto n = static_cast<double>(count);
    return perplexity() * std::sqrt(std::max(squares / n - sum * sum / n / n, 0.0) / (n - 1));
  }
};

std::string text_to_score(const std::string& path) {
  std::string text(without_byte_order_mark(read_file(with_home_expanded(path))));
  if (!is_valid_utf8(text) || text.find('\0') != std::string::npos) {
    throw FileError(path, "not UTF-8 text");
  }
  return text;
}

// The first half is only context, so that every token scored has plenty.
void score_window(Model& model, std::span<const Token> window, Surprise& surprise) {
  const size_t vocabulary = model.config().vocabulary;
  std::vector<float> logits(kRowsScoredAtOnce * vocabulary);
  const size_t last = window.size() - 1;  // predicted, but not read
  Sequence sequence;
  for (size_t start = 0; start < last; start = sequence.length()) {
    const size_t end = std::min<size_t>(last, start + model.backend().prefill_rows());
    const ForwardResult result =
        model.forward({Phase::prefill, {{&sequence, window.subspan(start, end - start)}}});
    for (size_t at = std::max(start, window.size() / 2); at < end; at += kRowsScoredAtOnce) {
      const size_t rows = std::min<size_t>(kRowsScoredAtOnce, end - at);
      model.logits(result, at - start, std::span(logits).first(rows * vocabulary));
      for (size_t row = 0; row < rows; ++row) {
        surprise.add(std::span(logits).subspan(row * vocabulary, vocabulary), window[at + row + 1]);
      }
    }
  }
}

}  // namespace

int perplexity_command(ModelOptions model, const PerplexityOptions& options, bool json) {
  const std::string text = text_to_score(options.file);
  model.speculate = Speculate::off;
  GpuChoice gpu = open_device(model);
  const ModelFiles files(fetch_model(model, gpu.device.get(), Revision::cached_if_any));
  const Tokenizer tokenizer = describe_model(files).tokenizer;
  const ByteRange whole = {0, text.size()};
  std::vector<Token> tokens =
      tokenizer.encode(text, {.add_bos = true, .plain = {&whole, 1}}).tokens;
  if (tokens.size() < kFewestTokens) {
    throw FileError(options.file, formatted("it has {} tokens, and perplexity needs at least {}",
                                            tokens.size(), kFewestTokens));
  }

  const size_t window = std::min<size_t>(options.window, tokens.size());
  LoadedModel loaded(files, model, std::move(gpu));
  if (window > loaded.context()) {
    throw Error(formatted("--window {} is more than the context of {} tokens", options.window,
                          loaded.context()));
  }
  const size_t windows = tokens.size() / window;
  Surprise surprise;
  {
    ProgressLine line;
    for (size_t i = 0; i < windows; ++i) {
      if (tokens[0] == tokenizer.bos()) tokens[i * window] = tokens[0];
      score_window(loaded.model(), std::span(tokens).subspan(i * window, window), surprise);
      line.show("scoring", text.size() * (i + 1) / windows, text.size());
    }
  }

  const Json report = {
      {"version", 1},
      {"model", files.name()},
      {"device", loaded.device_description()},
      {"tokens", tokens.size()},
      {"window", window},
      {"scored_tokens", surprise.count},
      {"perplexity", surprise.perplexity()},
      {"standard_error", surprise.standard_error()},
  };
  const std::string table = formatted(
      "model       {}\ndevice      {}\ntext        {} tokens, of which {} are scored in windows of "
      "{}\nperplexity  {:.4f} +/- {:.4f}",
      files.name(), loaded.device_description(), tokens.size(), surprise.count, window,
      surprise.perplexity(), surprise.standard_error());
  std::puts((json ? json_text(report) : table).c_str());
  return 0;
}

}  // namespace tokspur
