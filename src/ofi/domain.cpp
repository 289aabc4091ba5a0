// Opens domains, and drives their endpoints.
#include "ofi/domain.hpp"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <utility>

#include "ofi/address_vector.hpp"
#include "ofi/atomics.hpp"
#include "ofi/completion_queue.hpp"
#include "ofi/counter.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/info.hpp"
#include "ofi/limits.hpp"
#include "ofi/poll_set.hpp"
#include "ofi/region.hpp"

namespace keel::ofi {
namespace {

using Clock = std::chrono::steady_clock;

// A yield may cost a whole time slice, so it comes soon only where a peer is likely to need the
// core.
constexpr std::uint32_t polls_per_yield_when_crowded = 64;
constexpr std::uint32_t polls_per_yield_otherwise = 65536;
constexpr std::chrono::microseconds spin_time{50};
constexpr Timeout background_pause{1};
constexpr Timeout never{-1};

// No call on a domain is asynchronous, so an event queue may be bound and stays empty.
int bind_to_domain(fid* /*domain*/, fid* other, std::uint64_t flags) noexcept {
  if (other == nullptr || other->fclass != FI_CLASS_EQ) return -FI_EINVAL;
  return flags == 0 ? 0 : -FI_EBADFLAGS;
}

fi_ops domain_basics = basic_table<Domain>(bind_to_domain);
fi_ops_domain domain_calls = {.size = sizeof(fi_ops_domain),
                              .av_open = unlocked<&AddressVector::open>,
                              .cq_open = unlocked<&CompletionQueue::open>,
                              .endpoint = unlocked<&Endpoint::open>,
                              .scalable_ep = unsupported,
                              .cntr_open = unlocked<&Counter::open>,
                              .poll_open = unlocked<&PollSet::open>,
                              .stx_ctx = unsupported,
                              .srx_ctx = unsupported,
                              .query_atomic = query_atomic,
                              .query_collective = unsupported};

}  // namespace

int Domain::open(Fabric& fabric, fi_info* info, fid_domain** result, void* context) {
  if (info == nullptr || info->domain_attr == nullptr || !satisfies(*info)) return -FI_EINVAL;
  Result<Context> settings = Context::create();
  if (!settings) return refuse(settings.error());
  *result = new Domain(fabric, *info->domain_attr, std::move(settings).value(), context);
  return 0;
}

Domain::Domain(Fabric& fabric, const fi_domain_attr& attributes, Context keel_settings,
               void* context)
    : Object(FI_CLASS_DOMAIN, context, domain_basics),
      settings(std::move(keel_settings)),
      default_vector_type(attributes.av_type == FI_AV_UNSPEC ? FI_AV_TABLE : attributes.av_type),
      has_basic_regions(attributes.mr_mode == basic_regions),
      fabric_(use(fabric)),
      lock_(attributes.data_progress != FI_PROGRESS_AUTO) {
  ops = &domain_calls;
  mr = &Region::registration_calls;
  if (attributes.data_progress == FI_PROGRESS_AUTO) {
    background_ = std::thread([this] { drive_in_background(); });
  }
}

Domain::~Domain() {
  if (!background_.joinable()) return;
  lock();
  is_closing_ = true;
  unlock();
  background_.join();
}

void Domain::add(Endpoint& endpoint) {
  endpoints_.push_back(&endpoint);
  ++endpoints_ever_;
}

void Domain::remove(Endpoint& endpoint) { std::erase(endpoints_, &endpoint); }

void Domain::note_job_size(std::size_t endpoint_count) {
  static const unsigned cores = std::thread::hardware_concurrency();
  is_crowded_ |= endpoint_count > cores;
}

std::size_t Domain::progress() {
  std::size_t events = 0;
  for (Endpoint* endpoint : endpoints_) events += endpoint->progress();
  was_driven_ = true;
  return events;
}

void Domain::poll() {
  if (progress() > 0) {
    idle_polls_ = 0;
  } else if (++idle_polls_ >=
             (is_crowded_ ? polls_per_yield_when_crowded : polls_per_yield_otherwise)) {
    idle_polls_ = 0;
    unlock_quietly();
    sched_yield();
    lock();
  }
}

bool Domain::wait_until(const std::function<bool()>& is_done, Timeout timeout,
                        const Bell* interruption) {
  const Clock::time_point start = Clock::now();
  for (Clock::time_point last_event = start;;) {
    const bool was_busy = progress() > 0;
    if (is_done()) return true;
    const Clock::time_point now = Clock::now();
    const Timeout left = std::chrono::ceil<Timeout>(start + timeout - now);
    if (timeout >= Timeout(0) && left <= Timeout(0)) return false;
    if (was_busy) {
      last_event = now;
      rouse();
    }
    if (now - last_event > spin_time) {
      sleep(timeout < Timeout(0) ? never : left, interruption);
    } else {
      unlock_quietly();
      lock();
    }
  }
}

bool Domain::arm(const Bell& bell) {
  if (!std::ranges::all_of(endpoints_, [](Endpoint* each) { return each->arm(); })) {
    return false;
  }
  if (std::ranges::count(sleepers_, &bell) == 0) sleepers_.push_back(&bell);
  return true;
}

std::vector<int> Domain::descriptors() const {
  std::vector<int> all(endpoints_.size());
  std::ranges::transform(endpoints_, all.begin(),
                         [](Endpoint* each) { return each->worker.descriptor(); });
  return all;
}

void Domain::rouse() noexcept {
  for (const Bell* bell : sleepers_) bell->ring();
  sleepers_.clear();
}

// Each sleep has its own bell, since one thread could silence a shared one before another woke.
void Domain::sleep(Timeout timeout, const Bell* interruption) {
  const Bell bell;
  std::vector<pollfd> watched = {{interruption == nullptr ? -1 : interruption->get(), POLLIN, 0},
                                 {bell.get(), POLLIN, 0}};
  for (const int descriptor : descriptors()) watched.push_back({descriptor, POLLIN, 0});
  if (!arm(bell)) return;
  unlock_quietly();
  ::poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
  lock();
  forget(&bell);
  if (interruption != nullptr && watched.front().revents != 0) interruption->silence();
}

// It stands back while the client drives, and after a failure, such as a lack of descriptors.
void Domain::drive_in_background() {
  const std::lock_guard guard(*this);
  while (!is_closing_) {
    const bool stands_back = std::exchange(was_driven_, false) || 0 != without_exceptions<int>([&] {
                                                                    const bool was_busy =
                                                                        progress() > 0;
                                                                    was_driven_ = false;
                                                                    if (was_busy) {
                                                                      unlock();
                                                                      lock();
                                                                    } else {
                                                                      sleep(never, nullptr);
                                                                    }
                                                                    return 0;
                                                                  });
    if (!stands_back) continue;
    unlock_quietly();
    std::this_thread::sleep_for(background_pause);
    lock();
  }
}

}  // namespace keel::ofi
