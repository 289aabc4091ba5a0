// The wireup messages on a lane's Unix socket: the connector's offer, and one-byte notices.
//
// The kernel lets a user have only RLIMIT_NOFILE descriptors in flight, over all its processes. So
// a connector first sends an empty offer, and passes its memory file only when the acceptor replies
// with a doorbell. So a descriptor waits for a worker that does not call `progress` only if the
// connector has early data, and passes the file at once.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/crypto.hpp"
#include "base/descriptor.hpp"
#include "base/peer_file.hpp"
#include "keel/status.hpp"
#include "transports/shm/layout.hpp"
#include "transports/shm/peer.hpp"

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

/// What a connector sends, little-endian. It carries the memory file, unless it is empty.
struct Offer {
  static constexpr std::array<char, 4> keel_magic{'K', 'S', 'H', 'M'};
  /// A `FileName` follows in place of the descriptor. A doorbell says that it has been opened.
  static constexpr std::array<char, 4> by_name_magic{'K', 'S', 'H', 'N'};

  std::array<char, 4> magic = keel_magic;
  std::uint32_t version = layout_version;
};
static_assert(sizeof(Offer) == 8);

/// Each value but `doorbell` is a refusal, after which the acceptor hangs up.
enum class Notice : std::uint8_t {
  doorbell = 0,
  no_descriptors = 1,
  no_resources = 2,
  other_user = 3,
  other_version = 4,
  bad_offer = 5,
  try_again = 6,    // it has stopped waiting for the file
  cannot_open = 7,  // the file that was offered by name
};

// These return false, and set `errno`, if nothing was sent.
bool send_empty_offer(const Descriptor& socket);
[[nodiscard]] bool send_offer_by_name(const Descriptor& socket, const Descriptor& file);
[[nodiscard]] bool send_offer(const Descriptor& socket, const Descriptor& file,
                              const Offer& offer = {});
bool send_notice(const Descriptor& socket, Notice notice);

/// At most one member is set. With none, nothing has arrived yet.
struct ReceivedOffer {
  bool is_empty = false;
  Descriptor file{};
  std::optional<FileName> name{};
  std::optional<Notice> refusal{};

  [[nodiscard]] bool is_final() const noexcept { return file || name || refusal; }
};
[[nodiscard]] ReceivedOffer receive_offer(const Descriptor& socket);

struct ReceivedNotices {
  bool has_rung = false;
  bool hung_up = false;
  std::optional<Notice> refusal{};
};
/// Takes a bounded number of notices off the socket.
[[nodiscard]] ReceivedNotices receive_notices(const Descriptor& socket);

/// The error that a connector reports when `peer` has sent `refusal`.
[[nodiscard]] Error explain_refusal(Notice refusal, const std::string& peer);

}  // namespace keel::detail::shm
