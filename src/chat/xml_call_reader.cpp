#include <algorithm>
#include <optional>
#include <set>

#include "chat/call_reader.h"
#include "chat/jinja/json.h"
#include "chat/reply.h"
#include "chat/tool_schema.h"

namespace tokspur {
namespace {

class XmlCallReader final : public CallReader {
 public:
  using CallReader::CallReader;

  Status read() override {
    std::optional<Status> status;
    while (!status) status = (this->*step_)();
    return *status;
  }

 private:
  // Each step gives nothing if it has moved on to another.
  using Step = std::optional<Status> (XmlCallReader::*)();

  std::optional<Status> read_name() {
    const Lookahead tag = ahead().word(kFunctionOpen);
    const Lookahead named = tag.name();
    if (!named.yes()) return stopped_by(named);
    name_ = name_between(tag, named);
    const Tool* tool = context_.find_tool(name_);
    if (!context_.may_call(name_)) return Status::failed;
    name_end_ = named.position();
    if (tool != nullptr) schema_ = ToolSchema(tool->definition);
    return go_to(named, &XmlCallReader::read_tag);
  }

  std::optional<Status> read_tag() {
    const Lookahead next = ahead().space();
    const Lookahead tag = next.word(kParameterOpen);
    if (const Lookahead named = tag.name(); named.yes()) {
      const std::string key = name_between(tag, named);
      arguments_ += (keys_.empty() ? "{" : ", ") + jinja::json_quoted(key) + ": ";
      types_ = schema_.types_of(key);
      keys_.insert(key);
      return go_to(named, &XmlCallReader::start_value);
    }
    // A model may forget the closing tags, but a turn that ends after the name is no call.
    const Lookahead closing = tag.name() | next.word(kFunctionClose) | next.word(kCallClose);
    const Lookahead next_call = next.word(text().call_open);
    const Lookahead end = keys_.empty()
                              ? closing
                              : closing | next.end_of_turn() | (next_call.yes() ? next : next_call);
    if (!end.yes()) return stopped_by(end);
    at_ = end.position();
    arguments_ += keys_.empty() ? "{}" : "}";
    return Status::whole;
  }

  std::optional<Status> start_value() {
    const Lookahead start = ahead().word("\n") | ahead();
    if (!start.yes()) return Status::unfinished;
    value_start_ = written_ = start.position();
    in_string_ = false;
    return go_to(start, &XmlCallReader::read_value);
  }

  std::optional<Status> read_value() {
    const std::string& bytes = text().bytes;
    for (; (at_ = std::min(bytes.find('<', at_), bytes.size())) < bytes.size(); ++at_) {
      const Lookahead closing = ahead().word(kParameterClose);
      const Lookahead end = closing.no() ? end_without_closing() : what_follows_a_value(closing);
      if (end.maybe()) break;
      if (end.no()) continue;
      finish_value();
      return go_to(closing | ahead(), &XmlCallReader::read_tag);
    }
    stream_value();
    return out_of_text();
  }

  Lookahead what_follows_a_value(const Lookahead& closing) const {
    const Lookahead next = closing.space();
    // In a quoted "</parameter></function>", something else follows on the line.
    const Lookahead function = next.word(kFunctionClose);
    return next.word(kParameterOpen).name() | function.word("\n") | function.word("\r\n") |
           function.space().word(kCallClose) | end_of_call(function) | end_of_call(next);
  }

  // With no closing tag, a value ends only at a line that could hardly be part of it.
  Lookahead end_without_closing() const {
    if (text().bytes[at_ - 1] != '\n') return ahead().word(kParameterClose);
    const Lookahead tag = ahead().word(kParameterOpen);
    if (const Lookahead named = tag.name(); named.yes()) {
      const std::string key = name_between(tag, named);
      if (!keys_.contains(key) && schema_.declared(key)) return named.word("\n");
    } else if (named.maybe()) {
      return named;
    }
    return end_of_call(ahead().word(kFunctionClose));
  }

  // The end of the turn or the next call, perhaps after this one's closing tag.
  Lookahead end_of_call(const Lookahead& from) const {
    const Lookahead next = (from.space().word(kCallClose) | from).space();
    return next.end_of_turn() | next.word(text().call_open).space().word(kFunctionOpen);
  }

  // One newline before the closing tag is not part of the value.
  size_t value_end() const {
    return at_ - size_t{at_ > value_start_ && text().bytes[at_ - 1] == '\n'};
  }

  void stream_value() {
    const std::string_view start =
        std::string_view(text().bytes).substr(value_start_, value_end() - value_start_);
    if (types_.is_surely_string(start)) write_string();
  }

  void write_string() {
    if (!std::exchange(in_string_, true)) arguments_ += '"';
    jinja::append_json_escaped(text().between(written_, value_end()), arguments_);
    written_ = value_end();
  }

  void finish_value() {
    stream_value();
    if (!in_string_) {
      if (const auto json =
              types_.as_other_than_string(text().between(value_start_, value_end()))) {
        arguments_ += *json;
        return;
      }
      write_string();
    }
    arguments_ += '"';
  }

  std::string name_between(const Lookahead& tag, const Lookahead& named) const {
    return text().between(tag.position(), named.position() - 1);
  }

  std::optional<Status> go_to(const Lookahead& match, Step step) {
    at_ = match.position();
    step_ = step;
    return std::nullopt;
  }

  Step step_ = &XmlCallReader::read_name;
  ToolSchema schema_;
  std::set<std::string> keys_;
  // Of the value being read.
  ValueTypes types_;
  size_t value_start_ = 0;
  size_t written_ = 0;
  bool in_string_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_xml_call(const CallContext& context, size_t at) {
  return std::make_unique<XmlCallReader>(context, at);
}

}  // namespace tokspur
