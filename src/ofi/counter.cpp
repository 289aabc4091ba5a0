// Reading a counter progresses its domain, as reading a CQ does.
#include "ofi/counter.hpp"

#include <utility>

namespace keel::ofi {
namespace {

template <std::uint64_t Counter::*value>
std::uint64_t read_count(Counter& counter) {
  counter.domain->poll();
  return counter.*value;
}

template <std::uint64_t Counter::*value>
int add_count(Counter& counter, std::uint64_t amount) {
  counter.*value += amount;
  return 0;
}

template <std::uint64_t Counter::*value>
int set_count(Counter& counter, std::uint64_t amount) {
  counter.*value = amount;
  return 0;
}

fi_ops counter_basics = basic_table<Counter>(unsupported, unlocked<&Counter::control>);
fi_ops_cntr counter_calls = {.size = sizeof(fi_ops_cntr),
                             .read = locked<&read_count<&Counter::successes>>,
                             .readerr = locked<&read_count<&Counter::failures>>,
                             .add = locked<&add_count<&Counter::successes>>,
                             .set = locked<&set_count<&Counter::successes>>,
                             .wait = locked<&Counter::wait>,
                             .adderr = locked<&add_count<&Counter::failures>>,
                             .seterr = locked<&set_count<&Counter::failures>>};

}  // namespace

int Counter::open(Domain& parent, fi_cntr_attr* attributes, fid_cntr** result, void* context) {
  if (attributes == nullptr) return -FI_EINVAL;
  if (attributes->flags != 0) return -FI_EBADFLAGS;
  if (attributes->events != FI_CNTR_EVENTS_COMP ||
      !WaitObject::is_supported(attributes->wait_obj)) {
    return -FI_ENOSYS;
  }
  *result = new Counter(parent, attributes->wait_obj, context);
  return 0;
}

Counter::Counter(Domain& parent, fi_wait_obj kind, void* context)
    : Object(FI_CLASS_CNTR, context, counter_basics),
      domain(use(parent)),
      wait_object_(kind, [this] { return successes + failures != total_at_try_wait_; }) {
  ops = &counter_calls;
}

int Counter::wait(std::uint64_t threshold, int timeout_ms) {
  const std::uint64_t failures_before = failures;
  domain->wait_until([&] { return successes >= threshold || failures != failures_before; },
                     Timeout(timeout_ms));
  if (successes >= threshold) return 0;
  return failures != failures_before ? -FI_EAVAIL : -FI_ETIMEDOUT;
}

int Counter::try_wait() {
  domain->lock();
  const ScopeExit unlock([this] { domain->unlock_without_wakeup(); });
  const std::uint64_t total = successes + failures;
  return std::exchange(total_at_try_wait_, total) == total ? wait_object_.arm(*domain) : -FI_EAGAIN;
}

}  // namespace keel::ofi
