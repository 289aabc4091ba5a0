// The moves between the values of a ring's attention word.
#include "transports/shm/doorbell.hpp"

#include <chrono>

#include "transports/reactor.hpp"
#include "transports/shm/barrier.hpp"
#include "transports/shm/handover.hpp"

namespace keel::detail::shm {

void Doorbell::attach(Control& outgoing, Control& incoming) noexcept {
  outgoing_ = &outgoing;
  incoming_ = &incoming;
}

void Doorbell::detach() noexcept {
  retry_.stop();
  unlist<Doorbell>(*this);
}

void Doorbell::wake_consumer() {
  full_fence();  // pairs with the fence in `ask_for_records`
  Attention seen = outgoing_->attention.load(std::memory_order_relaxed);
  if (seen == Attention::asleep &&
      outgoing_->attention.compare_exchange_strong(seen, Attention::watchful)) {
    ring();
  }
}

void Doorbell::announce_room() {
  // Pairs with the store in `ask_for_room`.
  if (incoming_->wants_room.load(std::memory_order_seq_cst) != 0 &&
      incoming_->wants_room.exchange(0) != 0) {
    ring();
  }
}

void Doorbell::ring() {
  // A full socket wakes the peer as well, and a broken one is noticed by the lane.
  if (send_notice(socket_, Notice::doorbell) || (errno != ENOBUFS && errno != ENOMEM)) return;
  constexpr std::chrono::milliseconds pause{1};
  retry_.start<&Doorbell::ring>(timers_, Reactor::now() + pause, *this);
}

void Doorbell::start_polling() noexcept {
  records_ = 0;
  const std::uint64_t abilities = incoming_->abilities.load(std::memory_order_relaxed);
  if (!belfry_.has_barriers || (abilities & obeys_barriers) == 0) return;
  belfry_.polling.push_back(*this);
  incoming_->attention.store(Attention::polling, std::memory_order_relaxed);
}

bool Doorbell::stop_all_polling() noexcept {
  belfry_.polling.clear_and_dispose([](Doorbell* each) {
    each->records_ = 0;
    each->incoming_->attention.store(Attention::watchful, std::memory_order_relaxed);
  });
  // After it, a producer has either made its record visible or will see the new value.
  belfry_.has_barriers = global_barrier();
  return belfry_.has_barriers;
}

bool Doorbell::ask_for_records() noexcept {
  // If the barrier has been forbidden since it was tried, another turn lets the last record land.
  if (is_linked() && !stop_all_polling()) return false;
  records_ = 0;
  incoming_->attention.store(Attention::asleep, std::memory_order_relaxed);
  full_fence();  // pairs with the fence in `wake_consumer`
  return true;
}

void Doorbell::ask_for_room() noexcept {
  outgoing_->wants_room.store(1, std::memory_order_seq_cst);  // pairs with `announce_room`
}

}  // namespace keel::detail::shm
