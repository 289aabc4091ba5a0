// The transitions of a ring's `ConsumerState`.
#include "transports/shm/doorbell.hpp"

#include <chrono>

#include "transports/reactor.hpp"
#include "transports/shm/barrier.hpp"
#include "transports/shm/wireup.hpp"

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
  ConsumerState seen = outgoing_->state.load(std::memory_order_relaxed);
  if (seen == ConsumerState::asleep &&
      outgoing_->state.compare_exchange_strong(seen, ConsumerState::may_sleep)) {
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
  const std::uint64_t capabilities = incoming_->capabilities.load(std::memory_order_relaxed);
  if (!group_.has_barriers || (capabilities & uses_membarrier) == 0) return;
  group_.polling.push_back(*this);
  incoming_->state.store(ConsumerState::polling, std::memory_order_relaxed);
}

bool Doorbell::stop_all_polling() noexcept {
  group_.polling.clear_and_dispose([](Doorbell* each) {
    each->records_ = 0;
    each->incoming_->state.store(ConsumerState::may_sleep, std::memory_order_relaxed);
  });
  // After the barrier, each producer has either made its record visible or will see the new state.
  group_.has_barriers = global_barrier();
  return group_.has_barriers;
}

bool Doorbell::ask_for_records() noexcept {
  // If membarrier has since been forbidden, one more poll gives the last record time to arrive.
  if (is_linked() && !stop_all_polling()) return false;
  records_ = 0;
  incoming_->state.store(ConsumerState::asleep, std::memory_order_relaxed);
  full_fence();  // pairs with the fence in `wake_consumer`
  return true;
}

void Doorbell::ask_for_room() noexcept {
  outgoing_->wants_room.store(1, std::memory_order_seq_cst);  // pairs with `announce_room`
}

}  // namespace keel::detail::shm
