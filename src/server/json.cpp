#include "server/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <map>

#include "base/error.h"
#include "base/format.h"
#include "memory/request_cost.h"

namespace tokspur {

// A string that the tree does not hold. A binary value, whose subtype is its index, stands for it.
struct Base64String {
  size_t ordinal;            // among all the body's strings, keys included
  std::string_view literal;  // with its quotes
  bool charged = false;
};

namespace {

// Copying and printing a value recurse, on threads whose stacks are 512 KiB on macOS.
constexpr int kMaxBodyDepth = 100;

// The UTF-16 unit of the \uXXXX at `at`, or 0.
unsigned escaped_unit(const std::string& body, size_t at) {
  unsigned unit = 0;
  if (at + 6 > body.size() || body.compare(at, 2, "\\u") != 0) return 0;
  const char* end = body.data() + at + 6;
  return std::from_chars(end - 4, end, unit, 16).ptr == end ? unit : 0;
}

// Limits the depth, and turns half a surrogate pair into U+FFFD. JavaScript clients send those
// when they shorten a tool's output, and would send them again with every later request.
void prepare_body(std::string& body) {
  bool in_string = false;
  int depth = 0;
  for (size_t at = 0; at < body.size(); ++at) {
    const char byte = body[at];
    if (byte == '"') {
      in_string = !in_string;
    } else if (byte == '\\') {
      const unsigned unit = escaped_unit(body, at);
      if (unit >> 10 == 0xd800 >> 10 && escaped_unit(body, at + 6) >> 10 == 0xdc00 >> 10) {
        at += 6;
      } else if (unit >> 11 == 0xd800 >> 11) {
        body.replace(at + 2, 4, "fffd");
      }
      ++at;
    } else if (!in_string && (byte == ']' || byte == '}')) {
      --depth;
    } else if (!in_string && (byte == '[' || byte == '{') && ++depth > kMaxBodyDepth) {
      throw RequestError("", formatted("the body is nested over {} levels deep", kMaxBodyDepth));
    }
  }
}

// A copy of `body` in which each base64 string is empty.
std::string without_base64(std::string_view body, std::vector<Base64String>& found) {
  std::string rest;
  size_t copied = 0;
  size_t strings = 0;
  bool in_string = false;
  for (size_t at = 0; at < body.size(); ++at) {
    if (body[at] == '\\') {
      ++at;
    } else if (body[at] == '"') {
      in_string = !in_string;
      if (!in_string) continue;
      if (const size_t size = base64_string_size(body.substr(at)); size > 0) {
        found.push_back({strings, body.substr(at, size)});
        rest += body.substr(copied, at + 1 - copied);
        copied = at + size - 1;
        at = copied - 1;
      }
      ++strings;
    }
  }
  rest += body.substr(copied);
  return rest;
}

// Takes the library's events. Its own builder searches an object for each new key, which is
// quadratic, and copies all of an object's values whenever that grows.
class TreeBuilder {
 public:
  explicit TreeBuilder(const std::vector<Base64String>& left_out) : left_out_(left_out) {}

  Json take() { return std::move(values_.back()); }

  bool null() { return add(nullptr); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(int64_t number) { return add(number); }
  bool number_unsigned(uint64_t number) { return add(number); }
  bool number_float(double number, const std::string& /*spelling*/) { return add(number); }
  bool string(const std::string& text) {
    const size_t ordinal = strings_++;
    if (next_ == left_out_.size() || left_out_[next_].ordinal != ordinal) return add(text);
    return add(Json::binary({}, next_++));
  }
  bool binary(const Json::binary_t& /*bytes*/) { return false; }  // JSON has none
  bool key(const std::string& text) {
    ++strings_;
    return add(text);
  }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  bool end_array() {
    const auto first = values_.begin() + starts_.back();
    return close(Json::array_t(std::move_iterator(first), std::move_iterator(values_.end())));
  }

  // A repeated key keeps its first place and its last value.
  bool end_object() {
    Json::object_t members;
    members.reserve((values_.size() - starts_.back()) / 2);
    std::map<std::string_view, Json*> known;
    for (size_t at = starts_.back(); at < values_.size(); at += 2) {
      const std::string& name = values_[at].get_ref<const std::string&>();
      Json*& value = known[name];
      if (value == nullptr) value = &members.emplace_back(name, nullptr).second;
      *value = std::move(values_[at + 1]);
    }
    return close(std::move(members));
  }

  // The library's message opens with its own code, and may go on to quote megabytes.
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const std::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    throw RequestError("", formatted("the body is not JSON in UTF-8: {}",
                                     cause.substr(0, cause.find("; last read")).substr(0, 200)));
  }

 private:
  bool add(Json value) {
    values_.push_back(std::move(value));
    return true;
  }
  bool open() {
    starts_.push_back(std::ssize(values_));
    return true;
  }
  bool close(Json value) {
    values_.resize(starts_.back());
    starts_.pop_back();
    return add(std::move(value));
  }

  const std::vector<Base64String>& left_out_;
  size_t next_ = 0;  // of those
  size_t strings_ = 0;
  std::vector<Json> values_;       // with their keys, of the arrays and objects that are open
  std::vector<ptrdiff_t> starts_;  // of those, in `values_`
};

std::string compact_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// A binary value stands for JSON text that is kept outside the tree, which `text_of` gives.
void write_spliced(const Json& value, const std::function<std::string(const Json&)>& text_of,
                   std::string& json) {
  if (!value.is_structured()) {
    json += value.is_binary() ? text_of(value) : compact_text(value);
    return;
  }
  json += value.is_object() ? '{' : '[';
  for (auto inner = value.begin(); inner != value.end(); ++inner) {
    if (inner != value.begin()) json += ',';
    if (value.is_object()) json += compact_text(inner.key()) + ':';
    write_spliced(*inner, text_of, json);
  }
  json += value.is_object() ? '}' : ']';
}

}  // namespace

std::string json_text(const Json& value) {
  const auto text_of = [](const Json& verbatim) {
    return std::string(verbatim.get_binary().begin(), verbatim.get_binary().end());
  };
  std::string json;
  write_spliced(value, text_of, json);
  return json;
}

Json verbatim_json(std::string text) {
  // Line ends can only be white space here, and would break a server-sent event.
  std::erase_if(text, [](char byte) { return byte == '\n' || byte == '\r'; });
  return Json::binary(std::vector<uint8_t>(text.begin(), text.end()));
}

Json joined_objects(Json first, Json second) {
  for (const auto& member : second.items()) first[member.key()] = std::move(member.value());
  return first;
}

class Field::Body {
 public:
  Body(std::string text, std::vector<Base64String> left_out, std::function<void(uint64_t)> reserve)
      : left_out_(std::move(left_out)), reserve_(std::move(reserve)) {
    prepare_body(text);
    TreeBuilder builder(left_out_);
    Json::sax_parse(text, &builder);
    tree_ = builder.take();
    if (!tree_.is_object()) throw RequestError("", "the body must be a JSON object");
  }

  const Json& tree() const { return tree_; }

  std::string_view literal(const Json& stub) const {
    return left_out_[stub.get_binary().subtype()].literal;
  }

  std::string text(const Json& value) {
    if (value.is_string()) return value.get<std::string>();
    Base64String& string = left_out_[value.get_binary().subtype()];
    if (!std::exchange(string.charged, true)) reserve_(kCostPerTextByte * string.literal.size());
    return Json::parse(string.literal).get<std::string>();
  }

  std::string json(const Json& value) {
    if (left_out_.empty()) return compact_text(value);
    std::string whole;
    write_spliced(value, [this](const Json& stub) { return compact_text(text(stub)); }, whole);
    return whole;
  }

 private:
  Json tree_;
  std::vector<Base64String> left_out_;
  std::function<void(uint64_t)> reserve_;
};

Field::Field(std::shared_ptr<Body> body, const Json* value, std::string path)
    : body_(std::move(body)), value_(value), path_(std::move(path)) {}

Field Field::parse(std::string_view body) {
  const auto parsed =
      std::make_shared<Body>(std::string(body), std::vector<Base64String>(), nullptr);
  return {parsed, &parsed->tree(), ""};
}

Field Field::parse_in_place(std::string_view body, std::function<void(uint64_t)> reserve) {
  std::vector<Base64String> left_out;
  std::string rest = without_base64(body, left_out);
  const auto parsed =
      std::make_shared<Body>(std::move(rest), std::move(left_out), std::move(reserve));
  return {parsed, &parsed->tree(), ""};
}

bool Field::is_text() const { return is_base64() || (given() && value_->is_string()); }
bool Field::is_base64() const { return given() && value_->is_binary(); }
bool Field::is_flag() const { return given() && value_->is_boolean(); }
bool Field::is_list() const { return given() && value_->is_array(); }
bool Field::is_object() const { return given() && value_->is_object(); }

Field Field::child(const Json& value, std::string path) const {
  return {body_, value.is_null() ? nullptr : &value, std::move(path)};
}

Field Field::operator[](const std::string& key) const {
  std::string path = path_.empty() ? key : path_ + '.' + key;
  if (given()) expect(is_object(), "an object");
  if (!given() || !value_->contains(key)) return {nullptr, nullptr, std::move(path)};
  return child((*value_)[key], std::move(path));
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!given()) return {};
  expect(is_object(), "an object");
  std::vector<std::pair<std::string, Field>> members;
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    members.emplace_back(member.key(), child(*member, path_ + '.' + member.key()));
  }
  return members;
}

std::vector<Field> Field::items() const {
  if (!given()) return {};
  expect(is_list(), "a list");
  std::vector<Field> items;
  for (const Json& item : *value_) {
    items.push_back(child(item, formatted("{}[{}]", path_, items.size())));
  }
  return items;
}

const Field& Field::required() const {
  if (!given()) refuse("is required");
  return *this;
}

std::optional<std::string> Field::text() const {
  if (!given()) return std::nullopt;
  expect(is_text(), "a string");
  return body_->text(*value_);
}

std::string Field::text_start() const {
  constexpr size_t kBytes = 96;
  if (!is_text()) return "";
  if (!is_base64()) return value_->get_ref<const std::string&>().substr(0, kBytes);
  std::string start(body_->literal(*value_).substr(1, kBytes));
  std::erase(start, '\\');  // before the slash of a media type
  return start;
}

std::string Field::one_of(std::initializer_list<std::string_view> names) const {
  std::string name = *required().text();
  if (std::count(names.begin(), names.end(), name) > 0) return name;
  std::string choices;
  for (const std::string_view& choice : names) {
    choices.append(choices.empty()              ? ""
                   : &choice + 1 == names.end() ? " or "
                                                : ", ")
        .append(choice);
  }
  expect(false, choices);
  return name;
}

std::optional<bool> Field::flag() const {
  if (!given()) return std::nullopt;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::optional<double> Field::number(double lowest, double highest) const {
  if (!given()) return std::nullopt;
  expect(value_->is_number(), "a number");
  const auto number = value_->get<double>();
  expect(number >= lowest && number <= highest, formatted("from {} to {}", lowest, highest));
  return number;
}

std::optional<int64_t> Field::integer(int64_t lowest, int64_t highest) const {
  if (!given()) return std::nullopt;
  expect(value_->is_number(), "an integer");
  const auto real = value_->get<double>();
  expect(real == std::floor(real) && real >= -0x1p63, "an integer");
  const int64_t integer = real >= 0x1p63 ? INT64_MAX : value_->get<int64_t>();
  if (integer < lowest) expect(false, formatted("at least {}", lowest));
  if (integer > highest) expect(false, formatted("at most {}", highest));
  return integer;
}

std::string Field::json() const { return given() ? body_->json(*value_) : ""; }

std::string Field::object_json() const {
  if (given()) expect(is_object(), "an object");
  return json();
}

void Field::refuse(std::string_view complaint) const {
  throw RequestError(path_, formatted("{} {}", path_, complaint));
}

void Field::expect(bool satisfied, std::string_view kind) const {
  if (satisfied) return;
  if (is_base64()) refuse(formatted("must be {}, not a long string", kind));
  const std::string actual = compact_text(*value_);
  refuse(formatted("must be {}, not {}{}", kind, actual.size() > 40 ? "a long " : actual,
                   actual.size() > 40 ? value_->type_name() : ""));
}

void refuse_unless(const Field& field, std::initializer_list<std::string_view> harmless) {
  if (!field.given() || std::count(harmless.begin(), harmless.end(), field.json()) > 0) return;
  field.refuse(harmless.size() == 0 ? "is not supported"
                                    : formatted("is supported only as {}", *harmless.begin()));
}

}  // namespace tokspur
