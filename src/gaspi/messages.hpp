// The active messages between ranks, and their handlers. Every function here needs the lock.
#pragma once

#include <cstdint>

#include "gaspi/job.hpp"

namespace keel::gaspi {

enum class MessageType : std::uint16_t {
  hello,         ///< The sender has connected to every rank. The tail is its host's name.
  ping,          ///< A request.
  reply,         ///< The reply to the oldest request.
  killing,       ///< The sender is about to kill the rank `subject`.
  kill,          ///< The receiver exits.
  segment,       ///< A request. `subject` is a segment, and the tail has its rkeys.
  segment_gone,  ///< `subject` is a segment.
  /// `subject` is the sender's token, `number` that of the commit, and `signature` the hash of the
  /// members.
  group_offer,
  group_withdraw,  ///< Like the offer.
  /// `subject` is the receiver's token, `number` the last possible collective, and the tail the
  /// members that have died.
  group_limit,
  contribution,  ///< `subject` is the receiver's token, `number` the collective. Has a payload.
  passive_request,
  passive_grant,
  passive_message,  ///< Has a payload.
};

/// The start of an active message's header, in little-endian order. The rest is called the tail.
struct Header {
  MessageType type{};
  gaspi_rank_t sender = 0;
  std::uint32_t unused = 0;
  std::uint64_t subject = 0;
  std::uint64_t number = 0;
  std::uint64_t signature = 0;
};
static_assert(sizeof(Header) == 32);

inline constexpr HandlerId message_handler = 1;

/// Nothing is reported if the rank has gone: whoever waits for it learns that from its `life`.
void send_control(Job& job, gaspi_rank_t rank, Header header, ConstBytes tail = {});
/// Returns the request's sequence number, its ticket, for `check_reply`.
std::uint64_t send_request(Job& job, gaspi_rank_t rank, const Header& header, ConstBytes tail = {});
[[nodiscard]] gaspi_return_t check_reply(const Rank& rank, std::uint64_t ticket);
/// The caller keeps `payload` until the request completes.
Request send_payload(Job& job, gaspi_rank_t rank, Header header, const Bytes& payload);
/// A payload of more than `limit_bytes` is lost.
std::shared_ptr<Payload> take_payload(Job& job, const Header& header, const ActiveMessage& message,
                                      std::size_t limit_bytes);

void on_message(Job& job, const ActiveMessage& message);
void on_disconnect(Job& job, const EndpointInfo& info);
void mark_dead(Job& job, gaspi_rank_t rank, std::string_view cause);
[[noreturn]] void on_kill(Job& job);
void on_segment(Job& job, const Header& header, ConstBytes keys);
void on_group_offer(Job& job, const Header& header);
void on_group_withdraw(Job& job, const Header& header);
void on_group_limit(Job& job, const Header& header, ConstBytes dead);
void on_contribution(Job& job, const Header& header, const ActiveMessage& message);
void on_passive(Job& job, const Header& header, const ActiveMessage& message);

}  // namespace keel::gaspi
