#include "server/api.h"

#include <array>

#include "base/format.h"
#include "base/log.h"
#include "server/relay.h"
#include "server/routes.h"

namespace tokspur {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;  // a final * stands for anything
  void (*answer)(const Query&, Responder&);

  bool has_path(std::string_view asked) const {
    while (asked.ends_with('/')) asked.remove_suffix(1);
    return path.ends_with('*') ? asked.starts_with(path.substr(0, path.size() - 1)) : asked == path;
  }
};

constexpr std::array kRoutes = {
    Route{"POST", "/v1/chat/completions", answer_chat_completion},
    Route{"POST", "/v1/responses", answer_response},
    Route{"POST", "/v1/responses/input_tokens", answer_response_tokens},
    Route{"POST", "/v1/messages", answer_message},
    Route{"POST", "/v1/messages/count_tokens", answer_message_tokens},
    Route{"POST", "/v1/completions", answer_completion},
    Route{"GET", "/v1/models", answer_models},
    Route{"GET", "/v1/models/*", answer_model},
    Route{"POST", "/tokenize", answer_tokenize},
    Route{"POST", "/apply-template", answer_apply_template},
    Route{"GET", "/health", answer_health},
    Route{"GET", "/status", answer_status},
    Route{"GET", "/metrics", answer_metrics},
};

ApiResponse no_such_route(const ApiRequest& request) {
  std::string known;
  for (const Route& route : kRoutes) {
    if (route.has_path(request.path)) {
      ApiResponse response = error_response(405, "method_not_allowed",
                                            formatted("{} takes {}", request.path, route.method));
      response.headers.emplace_back("Allow", route.method);
      return response;
    }
    known += formatted("{}{} {}", known.empty() ? "" : ", ", route.method, route.path);
  }
  return error_response(404, "not_found",
                        formatted("there is no {}. The routes are {}", request.path, known));
}

}  // namespace

void answer_request(const Service& service, const ApiRequest& request, Responder& responder) {
  const auto refuse = [&](const ApiResponse& response, std::string_view detail) {
    log_line(formatted("{} {}: answered {} {}", request.method, request.path.substr(0, 80),
                       response.status, detail));
    responder.respond(response);
  };
  try {
    for (const Route& route : kRoutes) {
      if (route.method != request.method || !route.has_path(request.path)) continue;
      const Field body = route.method == "GET"
                             ? Field::parse("{}")
                             : Field::parse_in_place(request.body, request.reserve);
      return route.answer({service, request, body}, responder);
    }
    refuse(no_such_route(request), "(no such route)");
  } catch (const ClientLeft&) {
    throw;
  } catch (const ContextOverflow& error) {
    refuse(response_for(error), formatted("({})", error.what()));
  } catch (const RequestError& error) {
    // Its message may quote the conversation, which stays out of the log.
    refuse(response_for(error),
           formatted("(at {})", error.field().empty() ? "the body" : error.field()));
  } catch (const std::exception& error) {
    refuse(response_for(error), formatted("({})", error.what()));
  }
}

}  // namespace tokspur
