#include "base/percent.h"

#include <curl/curl.h>

#include <memory>

namespace tokspur {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

std::string percent_encoded(std::string_view path) {
  std::string encoded;
  for (const char byte : path)
    encoded += byte == '/' ? "/" : CurlText(curl_easy_escape(nullptr, &byte, 1), curl_free).get();
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  const std::string ended(text);  // for libcurl, a length of 0 means that a NUL ends the text
  int size = 0;
  const CurlText decoded(curl_easy_unescape(nullptr, ended.c_str(), std::ssize(ended), &size),
                         curl_free);
  return {decoded.get(), static_cast<size_t>(size)};
}

}  // namespace tokspur
