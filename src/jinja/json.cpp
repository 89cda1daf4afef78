#include "jinja/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/format.h"
#include "jinja/bounds.h"
#include "jinja/characters.h"
#include "jinja/printing.h"
#include "tokenizer/utf8.h"

namespace tokspur::jinja {
namespace {

// Leaves room for the lists and dicts that a message puts round a document.
constexpr int kMaxJsonDepth = kMaxValueDepth - 32;

constexpr std::string_view kJsonEscapeLetters = "\"\\bfnrt/";
constexpr std::string_view kJsonEscapedBytes = "\"\\\b\f\n\r\t/";

bool needs_json_escape(char byte) {
  return byte == '"' || byte == '\\' || static_cast<uint8_t>(byte) < 0x20;
}

class JsonReader {
 public:
  JsonReader(std::string_view json, std::optional<Label> label) : json_(json), label_(label) {}

  Value document() {
    if (!is_valid_utf8(json_)) fail("the JSON is not UTF-8");
    Value result = value();
    if (at_ != json_.size()) reject();
    return result;
  }

 private:
  [[noreturn]] void reject() const { fail(formatted("invalid JSON at byte {}", at_)); }
  char peek() const { return at_ < json_.size() ? json_[at_] : '\0'; }

  bool take(std::string_view word) {
    if (!json_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) reject();
  }

  void skip_space() {
    while (peek() == ' ' || peek() == '\n' || peek() == '\t' || peek() == '\r') ++at_;
  }

  Value value() {
    skip_space();
    Value result = bare_value();
    skip_space();
    return result;
  }

  Value bare_value() {
    if (take("\"")) return string();
    if (take("{")) return object();
    if (take("[")) return array();
    if (take("true")) return Value::boolean(true);
    if (take("false")) return Value::boolean(false);
    return take("null") ? Value::none() : number();
  }

  Value object() {
    const Nesting nesting(depth_, kMaxJsonDepth);
    Mapping entries;
    for (skip_space(); !take("}");) {
      if (!entries.entries().empty()) expect(",");
      Value key = value();
      if (!key.is(Kind::string)) reject();
      expect(":");
      entries.set(std::move(key), value());
    }
    return Value::mapping(std::move(entries));
  }

  Value array() {
    const Nesting nesting(depth_, kMaxJsonDepth);
    Values items;
    for (skip_space(); !take("]");) {
      if (!items.empty()) expect(",");
      items.push_back(value());
    }
    return Value::sequence(std::move(items));
  }

  Value string() {
    std::string bytes;
    while (true) {
      const size_t start = at_;
      while (!needs_json_escape(peek())) ++at_;
      bytes += json_.substr(start, at_ - start);
      if (take("\"")) break;
      expect("\\");
      if (take("u")) {
        append_utf8(bytes, code_point());
        continue;
      }
      const size_t letter = kJsonEscapeLetters.find(peek());
      if (letter == std::string_view::npos) reject();
      bytes += kJsonEscapedBytes[letter];
      ++at_;
    }
    return Value::string(label_ ? Text(std::move(bytes), *label_) : Text(std::move(bytes)));
  }

  char32_t code_point() {
    const uint32_t first = code_unit();
    if (const size_t next = at_; (first & 0xfc00) == 0xd800 && take("\\u")) {
      const uint32_t second = code_unit();
      if ((second & 0xfc00) == 0xdc00) return 0x10000 + ((first & 0x3ff) << 10 | (second & 0x3ff));
      at_ = next;
    }
    return first;
  }

  uint32_t code_unit() {
    const std::string_view hex = json_.substr(at_, 4);
    uint32_t unit = 0;
    if (std::from_chars(hex.data(), hex.data() + hex.size(), unit, 16).ptr - hex.data() != 4) {
      reject();
    }
    at_ += 4;
    return unit;
  }

  void digits() {
    if (!is_digit(peek())) reject();
    while (is_digit(peek())) ++at_;
  }

  Value number() {
    const size_t start = at_;
    take("-");
    if (!take("0")) digits();
    const size_t whole_end = at_;
    if (take(".")) digits();
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      digits();
    }
    const std::string text(json_.substr(start, at_ - start));
    if (at_ != whole_end) return Value::floating(std::strtod(text.c_str(), nullptr));
    int64_t whole = 0;
    const bool fits =
        std::from_chars(text.data(), text.data() + text.size(), whole).ec == std::errc();
    return fits ? Value::integer(whole) : Value::huge_integer(text);
  }

  std::string_view json_;
  std::optional<Label> label_;
  size_t at_ = 0;
  int depth_ = 0;
};

void append_json_ascii(std::string_view text, std::string& out) {
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = decode_utf8(text, at);
    const auto code = static_cast<uint32_t>(character.code_point);
    if (code < 0x7f) {
      append_json_escaped(text.substr(at, 1), out);
    } else if (code < 0x10000) {
      out += formatted("\\u{:04x}", code);
    } else {
      out += formatted("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    }
    at += character.size;
  }
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.is(Kind::string)) {
      out_.append("\"");
      out_.append_rewritten(value.text(),
                            style_.ensure_ascii ? append_json_ascii : append_json_escaped);
      out_.append("\"");
    } else if (value.is(Kind::mapping)) {
      write_object(value.mapping());
    } else if (value.is_indexable_sequence() && value.sequence().flavor != Flavor::range) {
      const Values& items = value.sequence().items;
      write_between("[", "]", items.size(), [&](size_t i) { write(items[i]); });
    } else {
      write_scalar(value);
    }
  }

 private:
  void write_scalar(const Value& value) {
    if (value.is(Kind::none)) return out_.append("null");
    if (value.is(Kind::boolean)) return out_.append(value.truthy() ? "true" : "false");
    if (!value.is_number()) fail(formatted("cannot write {} as JSON", value.description()));
    if (std::isfinite(value.number()) || value.huge_digits()) return append_repr(out_, value);
    if (std::isnan(value.number())) return out_.append("NaN");
    out_.append(value.number() < 0 ? "-Infinity" : "Infinity");
  }

  void write_object(const Mapping& mapping) {
    std::vector<const Mapping::Entry*> entries;
    for (const auto& entry : mapping.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](auto* left, auto* right) { return less(left->first, right->first); });
    }
    write_between("{", "}", entries.size(), [&](size_t i) {
      const auto& [key, value] = *entries[i];
      if (key.is(Kind::string)) {
        write(key);
      } else {
        out_.append("\"");
        write_scalar(key);
        out_.append("\"");
      }
      out_.append(style_.key_separator);
      write(value);
    });
  }

  template <class WriteItem>
  void write_between(const char* open, const char* close, size_t count, const WriteItem& item) {
    out_.append(open);
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator);
      start_line();
      item(i);
    }
    --level_;
    if (count > 0) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
  }

  Text& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

Value parse_json(std::string_view json, std::optional<Label> label) {
  return JsonReader(json, label).document();
}

std::optional<Value> try_parse_json(std::string_view json, std::optional<Label> label) {
  try {
    return parse_json(json, label);
  } catch (const TemplateError&) {
    return std::nullopt;
  }
}

void append_json(Text& out, const Value& value, const JsonStyle& style) {
  JsonWriter(out, style).write(value);
}

void append_json_escaped(std::string_view text, std::string& out) {
  size_t done = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!needs_json_escape(text[at])) continue;
    out += text.substr(done, at - done);
    const size_t letter = kJsonEscapedBytes.find(text[at]);
    if (letter == std::string_view::npos) {
      out += formatted("\\u{:04x}", int{text[at]});
    } else {
      out += {'\\', kJsonEscapeLetters[letter]};
    }
    done = at + 1;
  }
  out += text.substr(done);
}

std::string json_quoted(std::string_view text) {
  std::string quoted = "\"";
  append_json_escaped(text, quoted);
  return quoted + '"';
}

}  // namespace tokspur::jinja
