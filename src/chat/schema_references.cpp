#include "chat/schema_references.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/percent.h"

namespace tokspur {
namespace {

// Every reference under an $id holds a copy of it, so a longer one names nothing.
constexpr size_t kLongestSchemaUri = 1024;

std::string_view text_keyword(const jinja::Value& schema, std::string_view keyword) {
  const jinja::Value* value =
      schema.is(jinja::Kind::mapping) ? schema.mapping().find(keyword) : nullptr;
  return value != nullptr && value->is(jinja::Kind::string) ? value->view() : std::string_view();
}

std::string_view uri_fragment(std::string_view uri) {
  return uri.find('#') == uri.npos ? std::string_view() : uri.substr(uri.find('#') + 1);
}

// The length of "https:", or 0.
size_t scheme_length(std::string_view uri) {
  const size_t end = uri.find_first_of(":/?");
  return end != uri.npos && uri[end] == ':' ? end + 1 : 0;
}

// By RFC 3986, section 5.2, and without a fragment.
std::string resolved_uri(std::string_view base, std::string_view reference) {
  reference = reference.substr(0, reference.find('#'));
  if (reference.empty()) return std::string(base);
  if (scheme_length(reference) > 0) return std::string(reference);
  size_t origin = scheme_length(base);
  if (reference.starts_with("//")) return std::string(base.substr(0, origin)).append(reference);
  base = base.substr(0, base.find('?'));
  const bool has_host = base.substr(origin).starts_with("//");
  if (has_host) origin = std::min(base.find('/', origin + 2), base.size());
  const std::filesystem::path from = has_host && origin == base.size() ? "/" : base.substr(origin);
  return std::string(base.substr(0, origin)) +
         (from.parent_path() / reference).lexically_normal().string();
}

const jinja::Value* pointer_step(const jinja::Value& from, std::string_view escaped) {
  std::string name;
  for (size_t i = 0; i < escaped.size(); ++i) {
    const bool escape = escaped[i] == '~' && i + 1 < escaped.size();
    name += !escape ? escaped[i] : escaped[++i] == '1' ? '/' : '~';
  }
  if (from.is(jinja::Kind::mapping)) return from.mapping().find(name);
  if (!from.is(jinja::Kind::sequence)) return nullptr;
  size_t index = SIZE_MAX;
  std::from_chars(name.data(), name.data() + name.size(), index);
  return index < from.sequence().items.size() ? &from.sequence().items[index] : nullptr;
}

bool holds_instances(std::string_view keyword) {
  return keyword == "const" || keyword == "enum" || keyword == "default" || keyword == "examples";
}

bool holds_schemas_by_name(std::string_view keyword) {
  return keyword == "properties" || keyword == "patternProperties" || keyword == "$defs" ||
         keyword == "definitions" || keyword == "dependentSchemas" || keyword == "dependencies";
}

}  // namespace

SchemaReferences::SchemaReferences(const jinja::Value& root) {
  if (text_keyword(root, "$schema").find("draft-04") != std::string_view::npos) id_keyword_ = "id";
  root_uri_ = resolved_uri("", text_keyword(root, id_keyword_).substr(0, kLongestSchemaUri));
  named_.emplace(root_uri_, root);
  index(root, "");
}

void SchemaReferences::index(const jinja::Value& schema, std::string_view base) {
  if (schema.is(jinja::Kind::sequence)) {
    for (const jinja::Value& item : schema.sequence().items) index(item, base);
  }
  if (!schema.is(jinja::Kind::mapping)) return;
  const std::string_view id = text_keyword(schema, id_keyword_);
  std::string uri = resolved_uri(base, id);
  if (uri.size() > kLongestSchemaUri) uri = base;
  if (!id.empty()) named_.emplace(uri, schema);
  // Before $anchor, an $id of "#name" did its job.
  for (const std::string_view anchor : {text_keyword(schema, "$anchor"),
                                        text_keyword(schema, "$dynamicAnchor"), uri_fragment(id)}) {
    if (!anchor.empty()) named_.emplace((uri + '#').append(anchor), schema);
  }
  if (const std::string_view reference = text_keyword(schema, "$ref"); !reference.empty()) {
    targets_.emplace(&schema.mapping(), resolved_uri(uri, reference));
  }
  for (const auto& [keyword, value] : schema.mapping().entries()) {
    if (holds_schemas_by_name(keyword.view()) && value.is(jinja::Kind::mapping)) {
      for (const auto& [name, part] : value.mapping().entries()) index(part, uri);
    } else if (!holds_instances(keyword.view())) {
      index(value, uri);
    }
  }
}

const jinja::Value* SchemaReferences::referent(const jinja::Value& schema) const {
  const auto target =
      schema.is(jinja::Kind::mapping) ? targets_.find(&schema.mapping()) : targets_.end();
  if (target == targets_.end()) return nullptr;
  const std::string_view reference = text_keyword(schema, "$ref");
  const std::string fragment = percent_decoded(uri_fragment(reference));
  const jinja::Value* found = find(target->second, fragment);
  // Some generators give each definition an $id, and still point from the root.
  return found == nullptr && reference.starts_with('#') ? find(root_uri_, fragment) : found;
}

const jinja::Value* SchemaReferences::find(std::string_view resource,
                                           std::string_view fragment) const {
  const bool is_anchor = !fragment.empty() && fragment[0] != '/';
  const auto named = named_.find(is_anchor ? (std::string(resource) + '#').append(fragment)
                                           : std::string(resource));
  const jinja::Value* target = named != named_.end() ? &named->second : nullptr;
  for (size_t at = 0; !is_anchor && at < fragment.size() && target != nullptr;) {
    const size_t end = std::min(fragment.find('/', at + 1), fragment.size());
    target = pointer_step(*target, fragment.substr(at + 1, end - at - 1));
    at = end;
  }
  return target;
}

}  // namespace tokspur
