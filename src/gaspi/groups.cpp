// Builds, commits and deletes groups. To commit, each member offers its token to all the others.
//
// An offer carries the number of its commit, so all members pair the same offers, in whatever order
// they arrive. Withdrawing an offer voids that number for all: a member that has finished that
// commit has a failed group, and one that is still in it offers again under a later number.
#include "gaspi/groups.hpp"

#include <numeric>

#include "gaspi/messages.hpp"

namespace keel::gaspi {
namespace {

// The token of `GASPI_GROUP_ALL`, which is the same on all members.
constexpr std::uint64_t token_of_all = 0;

void establish(const Job& job, Group& group) {
  group.state = Group::State::committed;
  group.own_index = std::ranges::lower_bound(group.members, job.self) - group.members.begin();
  group.steps = plan_steps(group.own_index, group.members.size());
}

void send_to_members(Job& job, const Group& group, MessageType type) {
  for (const gaspi_rank_t member : group.members) {
    send_control(job, member,
                 {.type = type,
                  .subject = group.token,
                  .number = group.commit_number,
                  .signature = group.members_hash});
  }
}

void skip_void_rounds(Commits& commits) {
  while (commits.rounds[commits.next_number].is_void) commits.rounds.erase(commits.next_number++);
}

// Returns null if this rank has finished or skipped that round.
Commits::Round* find_round(Commits& commits, std::uint64_t number) {
  const bool is_open = number >= commits.next_number || commits.rounds.contains(number);
  return is_open ? &commits.rounds[number] : nullptr;
}

void offer(Job& job, Group& group, std::size_t id) {
  group.state = Group::State::committing;
  group.token = ++job.commits_started * max_ids + id;
  group.members_hash = fingerprint(group.members);
  Commits& commits = job.commits[group.members_hash];
  skip_void_rounds(commits);
  group.commit_number = commits.next_number++;
  commits.rounds[group.commit_number].tokens[job.self] = group.token;
  send_to_members(job, group, MessageType::group_offer);
}

void leave_round(Job& job, Group& group) {
  job.commits[group.members_hash].rounds.erase(group.commit_number);
  group = Group{.members = std::move(group.members)};
}

gaspi_return_t try_commit(Job& job, Group& group) {
  auto& rounds = job.commits[group.members_hash].rounds;
  const auto& tokens = rounds[group.commit_number].tokens;
  bool is_complete = true;
  bool cannot_finish = false;
  for (const gaspi_rank_t rank : group.members) {
    const Life life = job.ranks[rank].life;
    const bool has_offered = tokens.contains(rank);
    is_complete &= has_offered;
    // Members that know of a death may never send their offer.
    cannot_finish |= life == Life::dead || (life == Life::left && !has_offered);
  }
  if (!is_complete) {
    if (cannot_finish) withdraw_offer(job, group);
    return cannot_finish ? GASPI_ERROR : GASPI_TIMEOUT;
  }
  for (const gaspi_rank_t rank : group.members) group.member_tokens.push_back(tokens.at(rank));
  rounds.erase(group.commit_number);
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
  Group* group = job.groups[token % max_ids].get();
  return group != nullptr && group->token == token ? group : nullptr;
}

void withdraw_offer(Job& job, Group& group) {
  send_to_members(job, group, MessageType::group_withdraw);
  leave_round(job, group);
}

void on_group_offer(Job& job, const Header& header) {
  if (Commits::Round* round = find_round(job.commits[header.signature], header.number))
    round->tokens.try_emplace(header.sender, header.subject);
}

void on_group_withdraw(Job& job, const Header& header) {
  Commits& commits = job.commits[header.signature];
  if (Commits::Round* round = find_round(commits, header.number)) round->is_void = true;
  skip_void_rounds(commits);
  for (std::size_t id = 0; id < max_ids; ++id) {
    Group* group = job.groups[id].get();
    if (group == nullptr || group->members_hash != header.signature ||
        group->commit_number != header.number) {
      continue;
    }
    if (group->state == Group::State::committed) {
      announce_limit(job, *group, 0);
    } else if (group->state == Group::State::committing) {
      leave_round(job, *group);
      offer(job, *group, id);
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
    if (found.active && !found.caller) drop_unfinished_segment(job, found);
    job.groups[group].reset();
    job.wake_other_callers();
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
