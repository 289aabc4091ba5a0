// The polling of a device, and all that it does now and then.
#include "transports/ib/interface.hpp"

#include <algorithm>
#include <thread>

#include "base/error.hpp"
#include "base/scope.hpp"
#include "transports/ib/queue_pair.hpp"

namespace keel::detail::ib {
namespace {

// A network that is there answers in microseconds, and one that is emulated in milliseconds.
constexpr std::chrono::milliseconds longest_wait{250};
// Once one close has waited in vain, a thousand more may be about to.
constexpr std::chrono::milliseconds wary_wait{2};
constexpr std::chrono::seconds wary_time{1};
constexpr int least_polls = 64;  // a device in software needs the processor, and not only time
constexpr std::uint32_t no_queue = 0;  // the number of a management queue pair
// Not every device says when a queue pair has given back its last receive buffer.
constexpr int ticks_in_grave = 2;

bool names_queue_pair(ibv_event_type type) {
  return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
         type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

}  // namespace

Interface::Interface(Reactor& reactor, const Adapter& its_adapter, Registry& its_registry)
    : config(reactor.config()),
      counters(reactor.counters()),
      adapter(its_adapter),
      registry(its_registry),
      completions(its_adapter),
      receives(its_adapter, config),
      neighbours(*its_adapter.domain),
      inline_bytes(most_inline_bytes),
      reactor_(reactor),
      slots_(*its_adapter.domain) {}

Interface::~Interface() {
  graves_.clear_and_dispose(std::default_delete<Remains>());
  reactor_.deactivate(*this);
}

Result<std::unique_ptr<Interface>> Interface::create(Reactor& reactor, const Adapter& adapter,
                                                     Registry& registry) {
  std::unique_ptr<Interface> iface(new Interface(reactor, adapter, registry));
  if (auto error = iface->open()) return *error;
  return iface;
}

std::optional<Error> Interface::open() {
  auto page = PinnedPages::create(*adapter.domain, page_bytes, IBV_ACCESS_REMOTE_READ);
  if (!page) return page.error();
  page_ = std::move(page).value();
  auto bin = PinnedPages::create(*adapter.domain, page_bytes, IBV_ACCESS_LOCAL_WRITE);
  if (!bin) return bin.error();
  bin_ = std::move(bin).value();
  const int events = adapter.context->async_fd;
  auto error = slots_.grow();
  if (!error) error = receives.open();
  if (!error) error = completions.open();
  if (!error) error = make_non_blocking(events);
  if (!error) error = event_watch_.start<&Interface::on_events>(reactor_, events, EPOLLIN, *this);
  if (error) return error;
  return notice_watch_.start<&Interface::on_notice>(reactor_, completions.descriptor(), EPOLLIN,
                                                    *this);
}

Rkey Interface::page() const noexcept {
  return {address_of(page_->bytes()), page_->registration().rkey};
}

ibv_sge Interface::bin(std::uint32_t size_bytes) const noexcept {
  return Slot{bin_->bytes().data(), bin_->registration().lkey}.first(size_bytes);
}

void Interface::add(Member& member) {
  members_.push_back(member);
  reactor_.activate(*this);
  start_timer();
}

void Interface::report_later(Member& member) noexcept {
  if (!is_listed<Condemned>(member)) condemned_.push_back(member);
}

void Interface::keep_until_drained(std::unique_ptr<Remains> remains) noexcept {
  has_drained_grave_ |= remains->is_drained();  // but it may be on the call stack
  graves_.push_back(*remains.release());
}

void Interface::attach(std::uint32_t queue_number, Handler& handler) {
  handlers_[queue_number] = &handler;
  counters.ib_queue_pairs = handlers_.size();
  recent_ = {};
}

Handler* Interface::find(std::uint32_t queue_number) noexcept {
  if (recent_.first != queue_number) {
    const auto found = handlers_.find(queue_number);
    recent_ = {queue_number, found == handlers_.end() ? nullptr : found->second};
  }
  return recent_.second;
}

void Interface::destroy(Owned<ibv_qp> pair) noexcept {
  const std::uint32_t number = pair->qp_num;
  completions.collect_all();  // some devices would throw its receive buffers away
  pair.reset();
  completions.collect_all();  // and others keep its completions, though its number is free
  handlers_.erase(number);
  counters.ib_queue_pairs = handlers_.size();
  recent_ = {};
  for (ibv_wc& completion : completions.waiting()) {
    if (completion.qp_num != number) continue;
    if (Slot* slot = ReceiveQueue::slot_of(completion)) receives.recycle(*slot);
    completion = {};
    static_assert(no_queue == 0);
  }
}

void Interface::await(std::uint32_t queue_number, std::uint64_t id,
                      const std::function<bool()>& is_worth_it) {
  const TimePoint start = Reactor::now();
  const auto ends_the_wait = [&](const ibv_wc& each) {
    return each.qp_num == queue_number && (each.wr_id == id || each.status != IBV_WC_SUCCESS);
  };
  const TimePoint until = start + (start < wary_until_ ? wary_wait : longest_wait);
  for (int polls = 1; !completions.is_broken(); ++polls) {
    const TimePoint now = Reactor::now();
    completions.collect_all();
    if (std::ranges::any_of(completions.waiting(), ends_the_wait) || !is_worth_it()) return;
    if (now > until && polls >= least_polls) return void(wary_until_ = now + wary_time);
    std::this_thread::yield();
  }
}

Slot* Interface::take_new_slot(Member& member) {
  may_grow_slots_ = may_grow_slots_ && !slots_.grow().has_value();
  if (may_grow_slots_) return &slots_.take();
  if (!is_listed<WaitsForSlots>(member)) slot_waiters_.push_back(member);
  return nullptr;
}

std::size_t Interface::poll() {
  completions.collect();
  const std::size_t events = completions.empty() ? 0 : dispatch();
  return has_chores() ? events + do_chores() : events;
}

// Only those that are here now, since a sink that closes a lane collects more.
std::size_t Interface::dispatch() {
  std::size_t events = 0;
  for (std::size_t due = completions.waiting().size(); due > 0 && !completions.empty(); --due) {
    const ibv_wc completion = completions.take();
    const ScopeExit recycle([&] {
      if (Slot* slot = ReceiveQueue::slot_of(completion)) receives.recycle(*slot);
    });
    if (Handler* handler = find(completion.qp_num))
      events += handler->on_completion(completion) ? 1 : 0;
  }
  return events;
}

bool Interface::has_chores() const noexcept {
  const bool has_broken = !breakage_ && (completions.is_broken() || receives.fault() != 0);
  return tick_is_due_ || has_broken || has_drained_grave_ || !condemned_.empty() ||
         handlers_.empty() || (!slot_waiters_.empty() && slots_.has_free());
}

std::size_t Interface::do_chores() {
  if (completions.is_broken()) break_down("its completions cannot be read");
  if (receives.fault() != 0) break_down("it takes no receive buffers");
  if (!condemned_.empty()) read_events();  // one of them may be the cause
  std::size_t events = 0;
  if (tick_is_due_ || !condemned_.empty()) {
    // What a lane has been sent is delivered before it fails, or is accused of silence.
    List<Member, Condemned> due;
    due.swap(condemned_);
    const ScopeExit keep_the_rest([&] { condemned_.splice(condemned_.begin(), due); });
    completions.collect_all();
    events += dispatch();
    if (std::exchange(tick_is_due_, false)) tick();
    for (; !due.empty(); ++events) due.front().report_failure();
  }
  for (; !slot_waiters_.empty() && slots_.has_free(); ++events) {
    Member& member = slot_waiters_.front();
    slot_waiters_.pop_front();
    member.on_slots();
  }
  if (has_drained_grave_) clear_graves();
  if (handlers_.empty() && completions.empty()) reactor_.deactivate(*this);
  return events;
}

bool Interface::arm() {
  completions.arm();
  completions.collect();  // a notice comes only for what is added from now on
  return completions.empty() && !has_chores();
}

// Whatever comes of it is counted by `poll`.
void Interface::on_notice(std::uint32_t /*events*/) {
  reactor_.overlook_event();
  completions.take_notices();
  if (completions.is_broken()) notice_watch_.stop();
}

void Interface::on_events(std::uint32_t /*events*/) {
  reactor_.overlook_event();
  read_events();
}

void Interface::read_events() {
  ibv_async_event event{};
  while (ibv_get_async_event(adapter.context.get(), &event) == 0) {
    const ibv_event_type type = event.event_type;
    const std::uint32_t number = names_queue_pair(type) ? event.element.qp->qp_num : no_queue;
    ibv_ack_async_event(&event);  // at once, or destroying its object would wait for ever
    on_event(type, number);
  }
  if (errno != EAGAIN && errno != EINTR) {
    event_watch_.stop();
    break_down("it has been removed");
  }
  clear_graves();
}

void Interface::clear_graves() {
  has_drained_grave_ = false;
  graves_.remove_and_dispose_if([](const Remains& each) { return each.is_drained(); },
                                std::default_delete<Remains>());
}

// A port that goes down ends nothing: its lanes outlive a short outage, and else fall silent.
void Interface::on_event(ibv_event_type type, std::uint32_t queue_number) {
  if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR) {
    break_down(ibv_event_type_str(type));
  } else if (type == IBV_EVENT_PKEY_CHANGE) {
    has_pkey_change_ = true;
  } else if (Handler* handler = find(queue_number)) {
    handler->on_fault(type);
  }
}

void Interface::break_down(std::string_view cause) {
  if (breakage_) return;
  breakage_ = make_error(Status::unreachable, "the device {} has failed: {}", adapter.name, cause);
  const Error error = make_error(Status::peer_failed, "{}", breakage_->message);
  for (Member& member : members_) member.set_failed(error);
}

void Interface::start_timer() {
  if (timer_.running()) return;
  timer_.start<&Interface::on_timer>(
      reactor_.timers(), after(Reactor::now(), config.peer_timeout / ticks_per_timeout), *this);
}

void Interface::on_timer() {
  reactor_.overlook_event();
  tick_is_due_ = true;
}

void Interface::tick() {
  may_grow_slots_ = true;
  for (Member& member : members_) member.on_tick();
  for (Remains& each : graves_) ++each.ticks_;
  graves_.remove_and_dispose_if([](const Remains& each) { return each.ticks_ == ticks_in_grave; },
                                std::default_delete<Remains>());
  if (!handlers_.empty()) start_timer();
}

}  // namespace keel::detail::ib
