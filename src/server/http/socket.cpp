#include "server/http/socket.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/format.h"
#include "server/exchange.h"

namespace tokspur {
namespace {

using SocketClock = std::chrono::steady_clock;

// A client that reads nothing for this long has left.
constexpr std::chrono::minutes kSendPatience{5};
constexpr std::chrono::seconds kStopGrace{1};

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

void make_nonblocking(const SocketHandle& socket) {
  fcntl(socket.number(), F_SETFL, O_NONBLOCK);
  fcntl(socket.number(), F_SETFD, FD_CLOEXEC);
}

}  // namespace

SocketHandle& SocketHandle::operator=(SocketHandle&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

SocketHandle::~SocketHandle() {
  if (number_ >= 0) close(number_);
}

// False at the deadline, or as soon as the stop is first seen.
bool Socket::wait_for(int16_t events, Deadline deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - SocketClock::now());
    std::array<pollfd, 2> watched = {{{socket_.number(), events, 0}, {stop_, POLLIN, 0}}};
    const int ready =
        poll(watched.data(), last_moment_ ? 1 : 2, std::max(0, static_cast<int>(left.count())));
    if (ready < 0 && should_retry()) continue;
    if (ready < 0) throw ClientLeft();
    if (watched[1].revents == 0) return ready > 0;
    last_moment_ = SocketClock::now() + kStopGrace;
    return false;
  }
}

// The same, but it goes on through the grace that follows a stop.
bool Socket::wait_to_finish(int16_t events, Deadline deadline) {
  if (!last_moment_ && wait_for(events, deadline)) return true;
  return last_moment_ && SocketClock::now() < *last_moment_ && wait_for(events, *last_moment_);
}

bool Socket::receive(std::string& into, Deadline deadline) {
  for (const size_t before = into.size(); into.size() == before;) {
    const bool ready =
        !last_moment_ && SocketClock::now() <= deadline && wait_for(POLLIN, deadline);
    if (last_moment_) throw ServerStopping();
    if (!ready) return false;
    read_into(into);
  }
  return true;
}

void Socket::receive_arrived(std::string& into) {
  const bool ready = wait_for(POLLIN, SocketClock::now());
  if (last_moment_) throw ServerStopping();
  if (ready) read_into(into);
}

void Socket::read_into(std::string& into) {
  std::array<char, 32768> bytes;
  const ssize_t count = recv(socket_.number(), bytes.data(), bytes.size(), 0);
  if (count < 0 && should_retry()) return;
  if (count <= 0) throw ClientLeft();
  into.append(bytes.data(), static_cast<size_t>(count));
}

void Socket::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_.number(), bytes.data(), bytes.size(), 0);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (!should_retry() || !wait_to_finish(POLLOUT, SocketClock::now() + kSendPatience)) {
      throw ClientLeft();
    }
  }
}

void Socket::drain_and_close() {
  shutdown(socket_.number(), SHUT_WR);
  const Deadline deadline = SocketClock::now() + std::chrono::seconds(5);
  for (std::string ignored; SocketClock::now() < deadline && wait_to_finish(POLLIN, deadline);
       ignored.clear()) {
    read_into(ignored);
  }
  throw ClientLeft();
}

Listener::Listener(const std::string& host, uint16_t port, bool loopback_only) {
  // A write to a closed connection is then an error of that connection, not the process's end.
  std::signal(SIGPIPE, SIG_IGN);

  if (host.empty()) throw Error("--host is empty");
  using Tcp = boost::asio::ip::tcp;
  try {
    boost::asio::io_context context;
    Tcp::endpoint address;
    // Of a name with several addresses, more clients reach the IPv4 one.
    for (const auto& found :
         Tcp::resolver(context).resolve(host, std::to_string(port), Tcp::resolver::flags())) {
      address = found.endpoint();
      if (address.address().is_v4()) break;
    }
    if (loopback_only && !address.address().is_loopback()) {
      throw Error(formatted(
          "other machines could reach {}, so TOKSPUR_API_KEY or --api-key is required", host));
    }
    Tcp::acceptor acceptor(context, address);
    port_ = acceptor.local_endpoint().port();
    socket_ = SocketHandle(acceptor.release());
  } catch (const boost::system::system_error& error) {
    throw Error(
        error.code() == boost::asio::error::address_in_use
            ? formatted("port {} is already in use on {}: stop the program that has it, or "
                        "choose another with --port",
                        port, host)
            : formatted("cannot listen on '{}' port {}: {}", host, port, error.code().message()));
  }
  make_nonblocking(socket_);
  std::array<int, 2> stop_pipe{};
  if (pipe(stop_pipe.data()) != 0) throw Error(formatted("cannot listen: {}", strerror(errno)));
  stop_reader_ = SocketHandle(stop_pipe[0]);
  stop_writer_ = SocketHandle(stop_pipe[1]);
}

std::optional<Socket> Listener::accept() {
  for (;;) {
    std::array<pollfd, 2> watched = {
        {{socket_.number(), POLLIN, 0}, {stop_reader_.number(), POLLIN, 0}}};
    poll(watched.data(), 2, -1);
    if (watched[1].revents != 0) return std::nullopt;
    SocketHandle client(::accept(socket_.number(), nullptr, nullptr));
    if (client.number() >= 0) {
      make_nonblocking(client);
      const int on = 1;
      setsockopt(client.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      return Socket(std::move(client), stop_reader_.number());
    }
    // Out of descriptors, most likely: give connections time to end.
    if (!should_retry()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace tokspur
