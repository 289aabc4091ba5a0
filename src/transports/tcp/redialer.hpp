// A thread that dials again for a worker that computes while one of its connections breaks. It only
// sends one prepared frame, and keeps the new connection open until the worker closes the old one.
#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "keel/operations.hpp"
#include "transports/tcp/address.hpp"

namespace keel::detail::tcp {

class Redialer : NonMovable {
 public:
  explicit Redialer(Duration peer_timeout) noexcept : peer_timeout_(peer_timeout) {}
  ~Redialer();

  /// The first call starts the thread. Without a thread or descriptors for it, nothing is
  /// redialled.
  void add(const Descriptor& socket, const Address& peer, ConstBytes frame);
  /// Call it before closing a socket that may have been added.
  void remove(const Descriptor& socket) noexcept;

 private:
  struct Entry {
    enum class Stage : std::uint8_t { watching, waiting, dialling, hello_sent, given_up };

    Address peer;
    Bytes frame;
    Stage stage = Stage::watching;
    TimePoint next_dial{};
    TimePoint gives_up_at{};
    Descriptor new_socket{};
  };

  [[nodiscard]] bool start();
  void run();
  [[nodiscard]] bool advance_all(TimePoint now);
  void advance(Entry& entry, TimePoint now) const;

  Duration peer_timeout_;
  Descriptor epoll_;
  Descriptor stop_event_;
  std::mutex mutex_;
  std::map<int, Entry> entries_;  // by the socket that each watches; under the mutex
  std::thread thread_;
};

}  // namespace keel::detail::tcp
