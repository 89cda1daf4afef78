// JSON in and out, so that only json.cpp compiles the JSON library.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tokspur {

// A value for a response, held as its text. Bytes that are not UTF-8 become U+FFFD.
class JsonText {
 public:
  using Members = std::vector<std::pair<std::string, JsonText>>;

  JsonText() = default;  // null
  JsonText(std::string_view text);
  JsonText(const char* text) : JsonText(std::string_view(text)) {}
  JsonText(const std::string& text) : JsonText(std::string_view(text)) {}
  JsonText(double number);
  JsonText(std::integral auto number) : text_(std::to_string(number)) {}
  JsonText(bool flag) : text_(flag ? "true" : "false") {}

  // `json` must be valid.
  static JsonText raw(std::string json);
  static JsonText object(const Members& members);
  static JsonText array(const std::vector<JsonText>& items);

  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

// A part of a request body, which knows its place there. Null counts as absent. Asking for the
// wrong kind, or for a value out of range, throws a RequestError that names the field.
class Field {
 public:
  // The body must be a JSON object.
  static Field parse(std::string_view body);
  // The same, but long base64 strings stay in `body`, which must outlive all its fields. `reserve`
  // is given the memory cost of each one that is read, before it is read.
  static Field parse_in_place(std::string_view body, std::function<void(uint64_t bytes)> reserve);

  bool given() const { return value_ != nullptr; }
  bool is_text() const;
  // Whether it is one of the strings that parse_in_place() has left in the body.
  bool is_base64() const;
  bool is_flag() const;
  bool is_list() const;
  bool is_object() const;

  // An absent field has absent members, and no items.
  Field operator[](const std::string& key) const;
  std::vector<std::pair<std::string, Field>> members() const;
  std::vector<Field> items() const;

  const Field& required() const;
  std::optional<std::string> text() const;
  // The first few dozen bytes of a string, at no cost. Empty for any other kind.
  std::string text_start() const;
  // The field is required, and its text must be one of `names`.
  std::string one_of(std::initializer_list<std::string_view> names) const;
  std::optional<bool> flag() const;
  std::optional<double> number(double lowest, double highest) const;
  // 3.0 is an integer. One above INT64_MAX counts as INT64_MAX.
  std::optional<int64_t> integer(int64_t lowest = INT64_MIN, int64_t highest = INT64_MAX) const;
  // Compact, with keys in the order in which they came. Empty if absent.
  std::string json() const;
  // The same, for what must be an object.
  std::string object_json() const;

  // The message is the field's name, a space and `complaint`.
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  class Body;

  Field(std::shared_ptr<Body> body, const nlohmann::ordered_json* value, std::string path);

  Field child(const nlohmann::ordered_json& value, std::string path) const;
  void expect(bool satisfied, std::string_view kind) const;

  std::shared_ptr<Body> body_;
  const nlohmann::ordered_json* value_;  // inside the body's tree
  std::string path_;                     // "messages[2].content"
};

// Refuses a field unless it is absent or one of the `harmless` JSON texts.
void refuse_unless(const Field& field, std::initializer_list<std::string_view> harmless);

}  // namespace tokspur
