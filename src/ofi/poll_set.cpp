// A CQ is reported for as long as it has entries, and a counter once for each change.
#include "ofi/poll_set.hpp"

#include <utility>

namespace keel::ofi {
namespace {

fi_ops poll_set_basics = basic_table<PollSet>();
fi_ops_poll poll_set_calls = {sizeof(fi_ops_poll), locked<&PollSet::poll>, locked<&PollSet::add>,
                              locked<&PollSet::remove>};

}  // namespace

int PollSet::open(Domain& parent, fi_poll_attr* /*attributes*/, fid_poll** result) {
  *result = new PollSet(parent);
  return 0;
}

PollSet::PollSet(Domain& parent)
    : Object(FI_CLASS_POLL, nullptr, poll_set_basics), domain(use(parent)) {
  ops = &poll_set_calls;
}

bool PollSet::Member::take_event() {
  if (queue) return !queue->empty();
  const std::uint64_t total = counter->successes + counter->failures;
  return std::exchange(total_seen, total) != total;
}

int PollSet::poll(void** contexts, int count) {
  if (contexts == nullptr) return -FI_EINVAL;
  domain->poll();
  int found = 0;
  for (Member& member : members_) {
    if (found < count && member.take_event()) contexts[found++] = member.handle->context;
  }
  return found;
}

int PollSet::add(struct fid* handle, std::uint64_t /*flags*/) {
  if (handle == nullptr) return -FI_EINVAL;
  Member member{handle};
  if (handle->fclass == FI_CLASS_CQ) member.queue = use(object_of<CompletionQueue>(handle));
  if (handle->fclass == FI_CLASS_CNTR) member.counter = use(object_of<Counter>(handle));
  if (!member.queue && !member.counter) return -FI_EINVAL;
  if ((member.queue ? member.queue->domain : member.counter->domain) != domain) return -FI_EDOMAIN;
  members_.push_back(std::move(member));
  return 0;
}

int PollSet::remove(struct fid* handle, std::uint64_t /*flags*/) {
  const auto matches = [&](const Member& member) { return member.handle == handle; };
  return std::erase_if(members_, matches) > 0 ? 0 : -FI_EINVAL;
}

}  // namespace keel::ofi
