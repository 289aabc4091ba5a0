// Sends and receives offers and notices.
#include "transports/shm/wireup.hpp"

#include <unistd.h>

#include <cstring>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::shm {
namespace {

// The `msghdr` of an offer, with room for one descriptor.
struct OfferMessage : NonMovable {
  explicit OfferMessage(const Offer& content) : offer(content) {
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }

  Offer offer;
  iovec piece{&offer, sizeof offer};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

struct OfferByName {
  Offer offer{.magic = Offer::by_name_magic};
  FileName name;
};
static_assert(sizeof(OfferByName) == sizeof(Offer) + sizeof(FileName));

template <class Message>
bool send_whole(const Descriptor& socket, const Message& message) {
  return send(socket.get(), &message, sizeof message, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

// The name was sent in the same call as its offer, so it has arrived too.
ReceivedOffer receive_name(const Descriptor& socket) {
  FileName name;
  if (recv(socket.get(), &name, sizeof name, MSG_DONTWAIT) == sizeof name) return {.name = name};
  return {.refusal = Notice::bad_offer};
}

// Returns the first descriptor that came, or -1. The kernel has closed those that found no room.
int keep_first_descriptor(const msghdr& message) {
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) {
    return -1;
  }
  int first = -1;
  for (std::size_t offset = 0; CMSG_LEN(offset) < header->cmsg_len; offset += sizeof(int)) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header) + offset, sizeof number);
    if (offset == 0) {
      first = number;
    } else {
      close(number);
    }
  }
  return first;
}

}  // namespace

SocketName::SocketName(const Token& locator) {
  std::string name = "keel-";
  for (const std::byte each : locator) name += fmt::format("{:02x}", std::to_integer<int>(each));
  address_.sun_family = AF_UNIX;
  name.copy(&address_.sun_path[1], name.size());  // the zero before it makes the name abstract
  size_bytes_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
}

std::string SocketName::text() const { return fmt::format("@{}", &address_.sun_path[1]); }

Result<Descriptor> make_socket() {
  Descriptor made = Descriptor::open(
      [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!made) return system_error("cannot make a Unix socket for shared memory", errno);
  return made;
}

bool send_offer(const Descriptor& socket, const Descriptor& file, const Offer& offer) {
  OfferMessage wrapper(offer);
  cmsghdr header{};
  header.cmsg_len = CMSG_LEN(sizeof(int));
  header.cmsg_level = SOL_SOCKET;
  header.cmsg_type = SCM_RIGHTS;
  const int number = file.get();
  std::memcpy(wrapper.control.data(), &header, sizeof header);
  std::memcpy(&wrapper.control[CMSG_LEN(0)], &number, sizeof number);
  return sendmsg(socket.get(), &wrapper.message, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

bool send_empty_offer(const Descriptor& socket) { return send_whole(socket, Offer()); }

bool send_offer_by_name(const Descriptor& socket, const Descriptor& file) {
  return send_whole(socket, OfferByName{.name = name_of(file)});
}

bool send_notice(const Descriptor& socket, Notice notice) { return send_whole(socket, notice); }

ReceivedOffer receive_offer(const Descriptor& socket) {
  OfferMessage wrapper({});
  ssize_t size_bytes = 0;
  int number = -1;
  Descriptor file = Descriptor::open([&] {
    size_bytes = recvmsg(socket.get(), &wrapper.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    return number = size_bytes < 0 ? -1 : keep_first_descriptor(wrapper.message);
  });
  if (size_bytes < 0 && errno == EAGAIN) return {};
  const bool is_by_name = wrapper.offer.magic == Offer::by_name_magic;
  if (size_bytes != sizeof(Offer) || (wrapper.offer.magic != Offer::keel_magic && !is_by_name)) {
    return {.refusal = Notice::bad_offer};
  }
  if (wrapper.offer.version != layout_version) return {.refusal = Notice::other_version};
  if (is_by_name) return receive_name(socket);
  if (file) return {.file = std::move(file)};
  if (number >= 0) return {.refusal = Notice::no_resources};
  if ((wrapper.message.msg_flags & MSG_CTRUNC) != 0) return {.refusal = Notice::no_descriptors};
  return {.is_empty = true};
}

ReceivedNotices receive_notices(const Descriptor& socket) {
  std::array<Notice, 64> notices{};
  const ssize_t count = recv(socket.get(), notices.data(), notices.size(), MSG_DONTWAIT);
  if (count <= 0) return {.hung_up = count == 0 || errno != EAGAIN};
  for (const Notice notice : std::span(notices).first(static_cast<std::size_t>(count))) {
    if (notice != Notice::doorbell) return {.refusal = notice};
  }
  return {.has_rung = true};
}

Error explain_refusal(Notice refusal, const std::string& peer) {
  const auto because = [&](Status status, std::string_view reason) {
    return make_error(status, "{} refused to share memory: {}", peer, reason);
  };
  switch (refusal) {
    case Notice::no_descriptors:
      return because(Status::limit_reached,
                     "it is out of descriptors; raise its RLIMIT_NOFILE with ulimit -n");
    case Notice::no_resources:
      return because(Status::limit_reached,
                     "it cannot allocate, map or watch any more; check its RLIMIT_AS, "
                     "vm.max_map_count and fs.epoll.max_user_watches");
    case Notice::other_user:
      return because(Status::unreachable, "it cannot tell that both run as the same user");
    case Notice::other_version:
      return because(Status::unsupported, "it runs another version of Keel; upgrade both sides");
    case Notice::bad_offer:
      return because(Status::unreachable, "it got no offer that it understands");
    case Notice::try_again:  // with this status the handshake dials again
      return because(Status::peer_failed, "it had just stopped waiting for the offer");
    case Notice::cannot_open:
    case Notice::doorbell:
      break;
  }
  return because(Status::protocol_error, "it gave an unknown reason");
}

}  // namespace keel::detail::shm
