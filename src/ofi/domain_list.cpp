// The list's mutex is taken before a domain's lock, and a poller never waits for it.
#include "ofi/domain_list.hpp"

#include <mutex>
#include <vector>

#include "ofi/domain.hpp"

namespace keel::ofi {
namespace {

struct DomainList {
  std::mutex mutex;
  std::vector<ListedDomain*> members;
  std::chrono::steady_clock::time_point next_round;
};

// It is never destroyed, since a client may close a domain while the process exits.
DomainList& domain_list() {
  static auto* const list = new DomainList;
  return *list;
}

}  // namespace

ListedDomain::ListedDomain(Domain& domain) : domain_(domain) {
  const std::lock_guard lock(domain_list().mutex);
  domain_list().members.push_back(this);
}

ListedDomain::~ListedDomain() {
  const std::lock_guard lock(domain_list().mutex);
  std::erase(domain_list().members, this);
}

void ListedDomain::progress_neglected() noexcept {
  constexpr std::chrono::milliseconds interval{100};
  DomainList& list = domain_list();
  const std::unique_lock lock(list.mutex, std::try_to_lock);
  if (!lock || list.members.size() < 2) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < list.next_round) return;
  list.next_round = now + interval;
  for (ListedDomain* each : list.members) {
    Domain& domain = each->domain_;
    if (domain.polls() == each->seen_polls_) error_of([&] { domain.progress_if_unacknowledged(); });
    each->seen_polls_ = domain.polls();
  }
}

}  // namespace keel::ofi
