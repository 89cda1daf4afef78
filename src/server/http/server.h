// The HTTP server: a thread for each connection, up to a limit.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "server/http/connection.h"
#include "server/http/socket.h"

namespace tokspur {

class TrafficRecord;

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8000;  // 0 takes any free one
  std::string api_key;   // required unless the host is loopback
  std::string record;    // a file to keep the requests in, or empty
};

class Server {
 public:
  // Takes the port, or throws Error. Until start(), every request but for the status page is told
  // that the model is loading.
  explicit Server(ServerOptions options);
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // "http://127.0.0.1:8000"
  std::string url() const;
  uint16_t port() const { return listener_.port(); }

  // From now on `handler` answers, on many threads. What it uses must live until stop(). Bodies
  // are charged through `admit`, if there is one.
  void start(RequestHandler handler, Admission admit = nullptr);
  // Tells each unanswered request so, ends every connection, and waits for the handlers.
  void stop();

 private:
  void accept_clients();
  void answer(const ApiRequest& request, Responder& responder);
  Ledger::Grant admit(uint64_t bytes, uint64_t held);

  ServerOptions options_;
  Listener listener_;
  std::unique_ptr<TrafficRecord> record_;
  std::mutex mutex_;
  RequestHandler handler_;
  Admission admit_;
  std::thread acceptor_;
};

}  // namespace tokspur
