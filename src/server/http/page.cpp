#include "server/http/page.h"

#include <array>

namespace tokspur {
namespace {

struct PageFile {
  std::string_view path;
  std::string_view content_type;
  std::string_view text;
};

constexpr std::array kPageFiles = {
    PageFile{
        "/",
        "text/html; charset=utf-8",
#include "page/index.html.inc"
    },
    PageFile{
        "/page.css",
        "text/css; charset=utf-8",
#include "page/page.css.inc"
    },
    PageFile{
        "/page.js",
        "text/javascript; charset=utf-8",
#include "page/page.js.inc"
    },
};

// The browser runs our script alone, talks to this server alone, and lets no string become markup.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

const PageFile* page_file(const ApiRequest& request) {
  for (const PageFile& file : kPageFiles) {
    if (request.method == "GET" && request.path == file.path) return &file;
  }
  return nullptr;
}

}  // namespace

bool is_page_request(const ApiRequest& request) { return page_file(request) != nullptr; }

std::optional<ApiResponse> page_response(const ApiRequest& request) {
  const PageFile* file = page_file(request);
  if (file == nullptr) return std::nullopt;
  return ApiResponse{.body = std::string(file->text),
                     .headers = {{"Content-Security-Policy", kPagePolicy},
                                 {"X-Content-Type-Options", "nosniff"},
                                 {"Cache-Control", "no-cache"}},
                     .content_type = file->content_type};
}

}  // namespace tokspur
