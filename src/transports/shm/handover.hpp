// All that travels on a lane's Unix socket: the dialer's offer of memory, and one-byte notices.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "base/crypto.hpp"
#include "base/descriptor.hpp"
#include "keel/status.hpp"
#include "transports/shm/layout.hpp"

namespace keel::detail::shm {

/// The abstract socket on which the worker with a given locator listens.
class SocketName {
 public:
  explicit SocketName(const Token& locator);

  [[nodiscard]] const sockaddr* address() const noexcept {
    return reinterpret_cast<const sockaddr*>(&address_);
  }
  [[nodiscard]] socklen_t size_bytes() const noexcept { return size_bytes_; }
  /// As `ss -x` shows it.
  [[nodiscard]] std::string text() const;

 private:
  sockaddr_un address_{};
  socklen_t size_bytes_ = 0;
};

Result<Descriptor> make_socket();

/// The dialer's first bytes, little-endian. The memory file comes with them.
struct Offer {
  static constexpr std::array<char, 4> keel_magic{'K', 'S', 'H', 'M'};

  std::array<char, 4> magic = keel_magic;
  std::uint32_t version = layout_version;
};
static_assert(sizeof(Offer) == 8);

/// All but the first say why an acceptor hangs up.
enum class Notice : std::uint8_t {
  doorbell = 0,
  no_descriptors = 1,
  no_resources = 2,
  other_user = 3,
  other_version = 4,
  bad_offer = 5,
};

// These two return false, and set `errno`, if nothing was sent.
[[nodiscard]] bool send_offer(const Descriptor& socket, const Descriptor& file,
                              const Offer& offer = {});
bool send_notice(const Descriptor& socket, Notice notice);

/// With neither member, nothing has arrived yet.
struct ReceivedOffer {
  Descriptor file{};
  std::optional<Notice> refusal{};
};
[[nodiscard]] ReceivedOffer receive_offer(const Descriptor& socket);

struct ReceivedNotices {
  bool hung_up = false;
  std::optional<Notice> refusal{};
};
/// Takes a bounded number of notices off the socket.
[[nodiscard]] ReceivedNotices receive_notices(const Descriptor& socket);

/// What it means to a dialer that `peer` sent `refusal`.
[[nodiscard]] Error explain_refusal(Notice refusal, const std::string& peer);

}  // namespace keel::detail::shm
