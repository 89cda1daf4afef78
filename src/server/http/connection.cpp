#include "server/http/connection.h"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/error.h"
#include "base/format.h"
#include "base/percent.h"
#include "memory/request_cost.h"
#include "server/http/access.h"
#include "server/http/page.h"
#include "server/relay.h"

namespace tokspur {
namespace {

namespace http = boost::beast::http;
using boost::beast::buffers_to_string;

constexpr uint32_t kMaxHeaderBytes = 64 << 10;
// Histories hold their images, in base64, even though the model never sees them.
constexpr uint64_t kMaxBodyBytes = 64 << 20;
// For a request's headers, and again for its body. It is longer than clients keep an idle
// connection, so that they are the ones to close it.
constexpr std::chrono::minutes kReceivePatience{5};

std::string path_of_target(std::string_view target) {
  return percent_decoded(target.substr(0, target.find('?')));
}

// A probe of readiness has none, and a browser has none until it has the page that asks for it.
bool needs_key(const ApiRequest& request) {
  return !(request.path == "/health" && request.method == "GET") && !is_page_request(request);
}

ApiResponse parse_refusal(const boost::beast::error_code& error) {
  if (error == http::error::body_limit) {
    return error_response(413, "request_too_large",
                          "the request body is over " + formatted_bytes(kMaxBodyBytes));
  }
  if (error == http::error::header_limit) {
    return error_response(431, "request_too_large",
                          "the request headers are over " + formatted_bytes(kMaxHeaderBytes));
  }
  return error_response(400, "invalid_http",
                        "this is not a plain HTTP request: " + error.message());
}

// One request and its answer.
class HttpExchange final : public Responder {
 public:
  // `unread` holds the bytes that have arrived and belong to no earlier request.
  HttpExchange(Socket& socket, std::string& unread) : socket_(socket), unread_(unread) {
    parser_.header_limit(kMaxHeaderBytes);
    parser_.body_limit(kMaxBodyBytes);
  }

  // Returns only if the connection can take another request.
  void run(const std::string& api_key, const RequestHandler& handler, const Admission& admit) {
    unread_grant_ = GrowingGrant(admit);
    grant_ = GrowingGrant(admit, 1);
    handler(read_request(api_key), *this);
    if (streaming_ && chunked_) socket_.send(buffers_to_string(http::make_chunk_last()));
    if (!keep_alive_) socket_.drain_and_close();
  }

  void respond(const ApiResponse& response) override {
    const std::string body = response_body(response, path_);
    socket_.send(head(response, body.size()) + (head_only_ ? "" : body));
  }

  void respond_in_parts(const std::function<std::string()>& next) override {
    for (std::string part = next(); !part.empty(); part = next()) send_part(part, {});
  }

  void stream(std::string_view events) override {
    send_part(events, {.headers = {{"Cache-Control", "no-cache"}},
                       .content_type = "text/event-stream; charset=utf-8"});
  }

  // The end of a connection shows only after all that the client sent, so that is read first.
  void check_client() override {
    socket_.receive_arrived(unread_);
    if (unread_.size() > kMaxHeaderBytes + kMaxBodyBytes) throw ClientLeft();
    // A string that doubles its room is held three times.
    if (unread_.size() > kMaxHeaderBytes) unread_grant_.cover(3 * unread_.capacity());
  }

 private:
  // Of a body whose length is not known. The first part brings the headers.
  void send_part(std::string_view part, const ApiResponse& headers) {
    keep_alive_ = keep_alive_ && chunked_;
    const std::string start = std::exchange(streaming_, true) ? "" : head(headers, std::nullopt);
    if (!chunked_ || part.empty()) return socket_.send(start + std::string(part));
    socket_.send(start + buffers_to_string(http::make_chunk(boost::asio::buffer(part))));
  }

  ApiRequest read_request(const std::string& api_key) {
    parse_until([&] { return parser_.is_header_done(); });
    auto& message = parser_.get();
    const auto header = [&](const char* name) -> std::string_view { return message[name]; };
    head_only_ = message.method() == http::verb::head;
    chunked_ = message.version() >= 11;
    ApiRequest request = {head_only_ ? "GET" : std::string(message.method_string()),
                          path_of_target(message.target())};
    path_ = request.path;
    for (const auto& field : message) {
      request.headers.emplace_back(field.name_string(), field.value());
    }

    if (api_key.empty() || needs_key(request)) {
      const Credentials given = {header("Host"), header("Origin"), header("Authorization"),
                                 header("X-Api-Key")};
      if (const auto refusal = access_refusal(given, api_key)) refuse(*refusal);
    }
    if (const auto coding = header("Content-Encoding"); !coding.empty() && coding != "identity") {
      refuse(error_response(415, "unsupported_encoding",
                            formatted("Content-Encoding '{}' is not supported", coding)));
    }
    cover(parser_.content_length().value_or(0));
    if (chunked_ && boost::beast::iequals(message["Expect"], "100-continue")) {
      socket_.send("HTTP/1.1 100 Continue\r\n\r\n");
    }
    parse_until([&] {
      // A body of unknown length doubles its room as it grows, and is then held three times.
      if (parser_.chunked()) cover(3 * message.body().capacity());
      return parser_.is_done();
    });
    cover(message.body().size() + parsing_cost(message.body()));
    keep_alive_ = parser_.keep_alive();
    request.body = std::move(message.body());
    request.reserve = [this](uint64_t bytes) { grant_.cover(grant_.bytes() + bytes); };
    return request;
  }

  void cover(uint64_t bytes) {
    try {
      grant_.cover(bytes);
    } catch (const RequestTooLarge& error) {
      refuse(response_for(error));
    } catch (const MemoryError& error) {
      refuse(response_for(error));
    } catch (const StillLoading& error) {
      refuse(error.response());
    }
  }

  void parse_until(const std::function<bool()>& done) {
    const Socket::Deadline deadline = std::chrono::steady_clock::now() + kReceivePatience;
    while (!done()) {
      // Some clients follow a body with a line end that they do not count.
      if (!parser_.got_some()) unread_.erase(0, unread_.find_first_not_of("\r\n"));
      boost::beast::error_code error = http::error::need_more;
      if (!unread_.empty()) unread_.erase(0, parser_.put(boost::asio::buffer(unread_), error));
      if (error == http::error::need_more) {
        // What the parser could not take is part of one line: a header, a chunk size or a trailer.
        if (unread_.size() > kMaxHeaderBytes) refuse(parse_refusal(http::error::header_limit));
        receive(deadline);
      } else if (error) {
        refuse(parse_refusal(error));
      }
    }
  }

  void receive(Socket::Deadline deadline) {
    try {
      if (!socket_.receive(unread_, deadline)) time_out();
    } catch (const ServerStopping& error) {
      if (!parser_.got_some()) throw ClientLeft();
      refuse(response_for(error));
    }
  }

  [[noreturn]] void time_out() {
    // An idle client would take an answer for that of its next request.
    if (!parser_.got_some()) throw ClientLeft();
    refuse(error_response(
        408, "request_timeout",
        formatted("the request's {} took over {} minutes to arrive",
                  parser_.is_header_done() ? "body" : "headers", kReceivePatience.count())));
  }

  [[noreturn]] void refuse(const ApiResponse& response) {
    respond(response);
    socket_.drain_and_close();
  }

  std::string head(const ApiResponse& response, std::optional<size_t> length) const {
    http::response<http::string_body> message;
    message.set(http::field::server, "tokspur");
    message.set(http::field::connection, keep_alive_ ? "keep-alive" : "close");
    message.set(http::field::content_type, response.content_type);
    for (const auto& [name, value] : response.headers) message.insert(name, value);
    length ? message.content_length(*length) : message.chunked(chunked_);
    return buffers_to_string(http::fields::writer(message, 11, response.status).get());
  }

  Socket& socket_;
  std::string& unread_;
  GrowingGrant grant_;
  GrowingGrant unread_grant_;  // for later requests that arrive while this one is answered
  http::request_parser<http::string_body> parser_;
  std::string path_;  // empty until the headers have been read
  bool head_only_ = false;
  bool chunked_ = false;  // HTTP/1.0 has no chunks: a stream ends with its connection
  bool keep_alive_ = false;
  bool streaming_ = false;
};

}  // namespace

void serve_connection(Socket socket, const std::string& api_key, const RequestHandler& handler,
                      const Admission& admit) {
  try {
    for (std::string unread;;) HttpExchange(socket, unread).run(api_key, handler, admit);
  } catch (const ClientLeft&) {
    return;
  }
}

void refuse_connection(Socket socket, const ApiResponse& response) {
  try {
    std::string unread;
    HttpExchange(socket, unread).respond(response);
    socket.receive_arrived(unread);  // closing with unread input would reset the connection
  } catch (const ClientLeft&) {
    return;
  } catch (const ServerStopping&) {
    return;
  }
}

}  // namespace tokspur
