// A message that is here before its receive: whole, or as an offer.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/block_pool.hpp"
#include "core/progress/request.hpp"
#include "tag/unexpected_queue.hpp"

namespace keel::detail {

struct Message : UnexpectedEntry, ListHook<Owned> {
  Message(Claim own_id, EndpointImpl& from, const Rts& announcement) noexcept
      : id(own_id), endpoint(from), rts(announcement) {}

  [[nodiscard]] bool is_offer() const noexcept { return rts.head.type >= PacketType::rts_tag; }
  [[nodiscard]] std::uint64_t number() const noexcept { return static_cast<std::uint64_t>(id); }
  [[nodiscard]] bool is_claimed() const noexcept { return !is_listed<Owned>(*this); }
  [[nodiscard]] bool is_abandoned() const noexcept {
    return offer_state == RendezvousOffer::State::abandoned;
  }

  /// Its place among its endpoint's offers, while the sender waits for a FIN.
  struct Waiting : ListHook<Waiting> {
    Message* message;
    bool is_indexed = false;
    std::array<QueueLink<Waiting>, 1> links;
  };

  Claim id;
  EndpointImpl& endpoint;  // which stays, also after its end, for as long as it has messages
  Rts rts;                 // of an eager message, only `head` and `length`
  EagerMessage::State eager_state = EagerMessage::State::unexpected;
  RendezvousOffer::State offer_state = RendezvousOffer::State::unexpected;
  std::uint32_t cost_bytes = 0;  // of its sender's budget
  TimePoint arrived_at;
  Block payload;
  Waiting waiting;
};

}  // namespace keel::detail
