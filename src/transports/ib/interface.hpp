// What the lanes of one worker share: it polls the device, hands each completion and event to its
// queue pair, and keeps time for them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>

#include "transports/ib/completions.hpp"
#include "transports/ib/neighbours.hpp"
#include "transports/ib/receive_queue.hpp"
#include "transports/ib/registry.hpp"
#include "transports/lane.hpp"
#include "transports/reactor.hpp"

namespace keel::detail::ib {

/// Silence is counted in ticks, so that this worker's own absence is one tick at most.
inline constexpr int ticks_per_timeout = 8;

/// The owner of a queue pair.
class Handler {
 public:
  /// True if the lane's sink has been called.
  virtual bool on_completion(const ibv_wc& completion) = 0;
  /// The queue pair is in error.
  virtual void on_fault(ibv_event_type event) = 0;

 protected:
  ~Handler() = default;
};

/// What is left of a closed lane, until the device has given back its receive buffers.
class Remains : public ListHook<Remains> {
 public:
  virtual ~Remains() = default;
  [[nodiscard]] virtual bool is_drained() const = 0;

 private:
  friend class Interface;
  int ticks_ = 0;  // since its lane closed
};

/// One error leaves several signs, in no set order. A lane reports the one that tells the most.
enum class Sign : std::uint8_t { flush, event, cause };

struct Condemned;
struct WaitsForSlots;

/// A lane, as the hub and the lane's own parts see it.
class Member : public ListHook<Member>, public ListHook<Condemned>, public ListHook<WaitsForSlots> {
 public:
  /// Has the lane fail once all that has arrived is delivered. It calls no sink.
  virtual void set_failed(const Error& error, Sign sign) = 0;
  void set_failed(const Error& error) { set_failed(error, Sign::cause); }
  virtual void report_failure() = 0;
  virtual void on_tick() = 0;
  /// Slots are free again.
  virtual void on_slots() = 0;
  [[nodiscard]] virtual LaneSink& listener() const = 0;

 protected:
  ~Member() = default;
};

class Interface final : Pollable, NonMovable {
 public:
  static Result<std::unique_ptr<Interface>> create(Reactor& reactor, const Adapter& adapter,
                                                   Registry& registry);
  ~Interface();

  /// Why the device can serve no more lanes, if that is so.
  [[nodiscard]] const std::optional<Error>& breakage() const noexcept { return breakage_; }

  /// Whether a P_Key table has changed since the last call.
  [[nodiscard]] bool take_pkey_change() noexcept { return std::exchange(has_pkey_change_, false); }
  [[nodiscard]] Reactor& reactor() const noexcept { return reactor_; }

  void add(Member& member);
  void report_later(Member& member) noexcept;
  void keep_until_drained(std::unique_ptr<Remains> remains) noexcept;

  void attach(std::uint32_t queue_number, Handler& handler);
  /// Destroys a queue pair, which is a fence, and drops the completions that it has left.
  void destroy(Owned<ibv_qp> pair) noexcept;
  /// Waits briefly for a send to complete, while `is_worth_it` holds. It handles no completion.
  void await(std::uint32_t queue_number, std::uint64_t id,
             const std::function<bool()>& is_worth_it);

  /// Null if there is none now; `member.on_slots` then follows.
  [[nodiscard]] Slot* take_slot(Member& member) {
    return slots_.has_free() ? &slots_.take() : take_new_slot(member);
  }
  void give_back(Slot& slot) noexcept { slots_.give_back(slot); }

  /// The page that peers read to try a path, or to see their writes land.
  [[nodiscard]] Rkey page() const noexcept;
  /// Where such reads go.
  [[nodiscard]] ibv_sge bin(std::uint32_t size_bytes) const noexcept;

  const Config& config;
  Counters& counters;
  const Adapter& adapter;
  Registry& registry;
  Completions completions;
  ReceiveQueue receives;
  Neighbours neighbours;
  /// The most inline data that the device has not refused.
  std::uint32_t inline_bytes;

 private:
  Interface(Reactor& reactor, const Adapter& its_adapter, Registry& its_registry);
  [[nodiscard]] std::optional<Error> open();

  std::size_t poll() override;
  bool arm() override;
  [[nodiscard]] bool has_chores() const noexcept;
  std::size_t do_chores();
  std::size_t dispatch();
  [[nodiscard]] Handler* find(std::uint32_t queue_number) noexcept;
  Slot* take_new_slot(Member& member);

  void on_notice(std::uint32_t events);
  void on_events(std::uint32_t events);
  void read_events();
  void clear_graves();
  void on_event(ibv_event_type type, std::uint32_t queue_number);
  void break_down(std::string_view cause);
  void on_timer();
  void start_timer();
  void tick();

  Reactor& reactor_;
  SlotPool slots_;
  bool may_grow_slots_ = true;
  std::unique_ptr<PinnedPages> page_;
  // Peers cannot read it, since it gets bytes of others' regions.
  std::unique_ptr<PinnedPages> bin_;
  std::unordered_map<std::uint32_t, Handler*> handlers_;
  std::pair<std::uint32_t, Handler*> recent_{};
  List<Member> members_;
  List<Member, Condemned> condemned_;
  List<Member, WaitsForSlots> slot_waiters_;
  List<Remains> graves_;  // it owns them
  std::optional<Error> breakage_;
  TimePoint wary_until_;
  bool tick_is_due_ = false;
  bool has_pkey_change_ = false;
  bool has_drained_grave_ = false;
  Timer timer_;
  Watch notice_watch_;
  Watch event_watch_;
};

}  // namespace keel::detail::ib
