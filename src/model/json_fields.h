// What the readers of a model's and a draft's config.json share.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/format.h"
#include "model/settings.h"

namespace tokspur {

// The fields of a JSON object. One that is null counts as absent, as do all of an absent object.
class JsonFields : public SettingsChecker {
 public:
  JsonFields(const SettingsChecker& checker, const nlohmann::json* object)
      : SettingsChecker(checker), object_(object) {}

  bool exists() const { return object_ != nullptr; }

  const nlohmann::json* find(const std::string& key) const {
    return names(key) && !is_null(key) ? &(*object_)[key] : nullptr;
  }

  // For the few settings where null does not mean the default.
  bool names(const std::string& key) const { return exists() && object_->contains(key); }
  bool is_null(const std::string& key) const { return names(key) && (*object_)[key].is_null(); }
  void refuse_null(const std::string& key) const {
    if (is_null(key)) refuse(key + " is null, and the model's own value is needed");
  }

  JsonFields object(const std::string& key) const {
    if (find(key) != nullptr && !find(key)->is_object()) refuse(key + " should be an object");
    return {*this, find(key)};
  }
  std::optional<double> number(const std::string& key) const {
    return typed<double>(key, &nlohmann::json::is_number, "a number");
  }
  std::optional<bool> flag(const std::string& key) const {
    return typed<bool>(key, &nlohmann::json::is_boolean, "true or false");
  }
  std::optional<std::string> text(const std::string& key) const {
    return typed<std::string>(key, &nlohmann::json::is_string, "a string");
  }

  uint32_t size(const std::string& key, uint32_t limit = kMaxWidth,
                std::optional<double> fallback = {}) const {
    return dimension(key, number(key) ? number(key) : fallback, limit);
  }
  float factor(const std::string& key, std::optional<double> fallback = {}) const {
    return positive(key, number(key) ? number(key) : fallback);
  }

 private:
  template <class T>
  std::optional<T> typed(const std::string& key, bool (nlohmann::json::*is_right)() const noexcept,
                         std::string_view expected) const {
    const nlohmann::json* value = find(key);
    if (value == nullptr) return std::nullopt;
    if (!(value->*is_right)()) refuse(formatted("{} should be {}", key, expected));
    return value->get<T>();
  }

  const nlohmann::json* object_;
};

// `fields` has the language model's settings: it is `top` itself, or its text_config.
ModelConfig json_config(const JsonFields& top, const JsonFields& fields);

}  // namespace tokspur
