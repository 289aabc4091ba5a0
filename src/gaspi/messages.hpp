// What ranks tell each other besides one-sided operations, and who handles it. All needs the lock.
#pragma once

#include <cstdint>

#include "gaspi/job.hpp"

namespace keel::gaspi {

enum class Topic : std::uint16_t {
  hello,         ///< The sender has dialled every rank. The tail is its host's name.
  ping,          ///< A question.
  answer,        ///< To the oldest question.
  killing,       ///< The sender is about to kill the rank `subject`.
  kill,          ///< The receiver exits.
  segment,       ///< A question. `subject` is a segment, and the tail its keys.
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

/// The start of an active message's header, little-endian like all of Keel's packets.
struct Notice {
  Topic topic{};
  gaspi_rank_t sender = 0;
  std::uint32_t unused = 0;
  std::uint64_t subject = 0;
  std::uint64_t number = 0;
  std::uint64_t signature = 0;
};
static_assert(sizeof(Notice) == 32);

inline constexpr HandlerId notice_handler = 1;

/// Nothing is reported if the rank has gone: whoever waits for it learns that from its `life`.
void tell(Job& job, gaspi_rank_t rank, Notice notice, ConstBytes tail = {});
/// Returns the ticket of the answer.
std::uint64_t ask(Job& job, gaspi_rank_t rank, const Notice& notice, ConstBytes tail = {});
[[nodiscard]] gaspi_return_t check_answer(const Rank& rank, std::uint64_t ticket);
/// The caller keeps `payload` until the request completes.
Request send_parcel(Job& job, gaspi_rank_t rank, Notice notice, const Bytes& payload);
/// A payload of more than `limit_bytes` is lost.
std::shared_ptr<Parcel> take_parcel(Job& job, const Notice& notice, const ActiveMessage& message,
                                    std::size_t limit_bytes);

void on_message(Job& job, const ActiveMessage& message);
void on_disconnect(Job& job, const EndpointInfo& info);
void mark_dead(Job& job, gaspi_rank_t rank, std::string_view cause);
[[noreturn]] void on_kill(Job& job);
void on_segment(Job& job, const Notice& notice, ConstBytes keys);
void on_group_offer(Job& job, const Notice& notice);
void on_group_withdraw(Job& job, const Notice& notice);
void on_group_limit(Job& job, const Notice& notice, ConstBytes dead);
void on_contribution(Job& job, const Notice& notice, const ActiveMessage& message);
void on_passive(Job& job, const Notice& notice, const ActiveMessage& message);

}  // namespace keel::gaspi
