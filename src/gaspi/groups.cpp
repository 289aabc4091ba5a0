// Builds, commits and deletes groups. To commit, each member offers its token to all the others.
#include "gaspi/groups.hpp"

#include <numeric>

#include "gaspi/messages.hpp"

namespace keel::gaspi {
namespace {

// The same for all members, which is the token of `GASPI_GROUP_ALL`.
constexpr std::uint64_t token_of_all = 0;

void establish(const Job& job, Group& group) {
  group.state = Group::State::committed;
  group.own_index = std::ranges::lower_bound(group.members, job.self) - group.members.begin();
  group.steps = plan_steps(group.own_index, group.members.size());
}

void offer(Job& job, Group& group, gaspi_group_t id) {
  group.state = Group::State::committing;
  group.token = ++job.commits_started * most_ids + id;
  group.members_hash = fingerprint(group.members);
  for (const gaspi_rank_t member : group.members) {
    tell(job, member,
         {.topic = Topic::group_offer, .subject = group.token, .number = group.members_hash});
  }
}

// Older commits of the same members take the older offers.
std::size_t count_rivals(const Job& job, const Group& group) {
  return std::ranges::count_if(job.groups, [&](const auto& other) {
    return other && other->state == Group::State::committing &&
           other->members_hash == group.members_hash && other->token < group.token;
  });
}

auto find_offer(Rank& member, const Group& group, std::size_t skipped) {
  return std::ranges::find_if(member.offers, [&](const GroupOffer& candidate) {
    return candidate.members_hash == group.members_hash && skipped-- == 0;
  });
}

gaspi_return_t try_commit(Job& job, Group& group) {
  const std::size_t rivals = count_rivals(job, group);
  bool is_complete = true;
  bool is_hopeless = false;
  for (const gaspi_rank_t rank : group.members) {
    Rank& member = job.ranks[rank];
    const bool has_offered = find_offer(member, group, rivals) != member.offers.end();
    is_complete &= has_offered;
    // Those who know of a death may never offer.
    is_hopeless |= member.life == Life::dead || (member.life == Life::left && !has_offered);
  }
  if (!is_complete) {
    if (is_hopeless) withdraw_offer(job, group);
    return is_hopeless ? GASPI_ERROR : GASPI_TIMEOUT;
  }
  for (const gaspi_rank_t rank : group.members) {
    const auto found = find_offer(job.ranks[rank], group, rivals);
    group.member_tokens.push_back(found->token);
    job.ranks[rank].offers.erase(found);
  }
  establish(job, group);
  for (const gaspi_rank_t rank : group.members) {
    if (job.ranks[rank].life != Life::alive) on_member_gone(job, group, rank);
  }
  return GASPI_SUCCESS;
}

template <class Body>
gaspi_return_t with_group(gaspi_group_t id, Body body) {
  return with_lock(
      [&](Job& job) { return job.groups[id] ? body(job, *job.groups[id]) : GASPI_ERR_INV_GROUP; });
}

}  // namespace

std::shared_ptr<Group> make_group_of_all(const Job& job) {
  auto group = std::make_shared<Group>();
  group->members.resize(job.ranks.size());
  std::iota(group->members.begin(), group->members.end(), gaspi_rank_t{0});
  group->token = token_of_all;
  group->member_tokens.assign(job.ranks.size(), token_of_all);
  establish(job, *group);
  return group;
}

Group* find_group(const Job& job, std::uint64_t token) {
  Group* group = job.groups[token % most_ids].get();
  return group != nullptr && group->token == token ? group : nullptr;
}

void withdraw_offer(Job& job, Group& group) {
  for (const gaspi_rank_t member : group.members) {
    tell(job, member, {.topic = Topic::group_withdraw, .subject = group.token});
  }
  group = Group{.members = std::move(group.members)};
}

void on_group_withdraw(Job& job, const Notice& notice) {
  std::erase_if(job.ranks[notice.sender].offers,
                [&](const GroupOffer& candidate) { return candidate.token == notice.subject; });
  // This rank may have taken the offer already.
  for (const auto& group : job.groups) {
    for (std::size_t index = 0; group && index < group->member_tokens.size(); ++index) {
      if (group->members[index] == notice.sender && group->member_tokens[index] == notice.subject) {
        announce_limit(job, *group, 0);
      }
    }
  }
}

extern "C" {

gaspi_return_t pgaspi_group_create(gaspi_group_t* group) {
  return with_lock([&](Job& job) {
    if (group == nullptr) return GASPI_ERR_NULLPTR;
    const std::size_t id = first_free(job.groups, job.config.group_max);
    if (id == job.config.group_max) return GASPI_ERR_MANY_GRP;
    job.groups[id] = std::make_shared<Group>();
    return give(group, id);
  });
}

gaspi_return_t pgaspi_group_add(gaspi_group_t group, gaspi_rank_t rank) {
  return with_group(group, [&](Job& job, Group& found) {
    if (found.state != Group::State::building) return GASPI_ERR_INV_GROUP;
    const auto place = std::ranges::lower_bound(found.members, rank);
    const bool is_member = place != found.members.end() && *place == rank;
    if (rank >= job.ranks.size() || is_member) return GASPI_ERR_INV_RANK;
    found.members.insert(place, rank);
    return GASPI_SUCCESS;
  });
}

gaspi_return_t pgaspi_group_commit(gaspi_group_t group, gaspi_timeout_t timeout) {
  return with_attempts(timeout, [&](Job& job) {
    Group* found = job.groups[group].get();
    if (found == nullptr) return GASPI_ERR_INV_GROUP;
    if (found->state == Group::State::committed) return GASPI_SUCCESS;
    if (found->state == Group::State::building) {
      if (!std::ranges::binary_search(found->members, job.self)) return GASPI_ERR_INV_GROUP;
      offer(job, *found, group);
    }
    return try_commit(job, *found);
  });
}

gaspi_return_t pgaspi_group_delete(gaspi_group_t group) {
  return with_group(group, [&](Job& job, Group& found) {
    if (group == GASPI_GROUP_ALL) return GASPI_ERR_INV_GROUP;
    if (found.state == Group::State::committing) withdraw_offer(job, found);
    if (found.state == Group::State::committed) {
      announce_limit(job, found, found.entered - (found.active ? 1 : 0));
    }
    job.groups[group].reset();
    job.rouse_other_callers();
    return GASPI_SUCCESS;
  });
}

gaspi_return_t pgaspi_group_num(gaspi_number_t* count) {
  return with_lock([&](Job& job) { return give(count, count_used(job.groups)); });
}

gaspi_return_t pgaspi_group_size(gaspi_group_t group, gaspi_number_t* count) {
  return with_group(group, [&](Job&, Group& found) { return give(count, found.members.size()); });
}

gaspi_return_t pgaspi_group_ranks(gaspi_group_t group, gaspi_rank_t* ranks) {
  return with_group(group, [&](Job&, Group& found) {
    if (ranks == nullptr) return GASPI_ERR_NULLPTR;
    std::ranges::copy(found.members, ranks);
    return GASPI_SUCCESS;
  });
}

}  // extern "C"
}  // namespace keel::gaspi
