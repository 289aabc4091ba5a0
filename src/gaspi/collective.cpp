// Runs a collective by recursive doubling, and fails it wherever it depends on a rank that is gone.
//
// A rank that dies or leaves after its part must not fail the collective. One that goes earlier
// must fail it on every member, whatever their programs do meanwhile. So the disconnect handler of
// each rank computes the last collective that it can still finish, and announces that to all. If
// the lost member owed a rank a message, that rank either has not entered, or lacks the message.
#include <bit>
#include <cstring>

#include "gaspi/backlog.hpp"
#include "gaspi/groups.hpp"
#include "gaspi/messages.hpp"

namespace keel::gaspi {
namespace {

// A rank that ends the job kills the others one by one. Those that wait in a collective hold its
// error back for this long, so that they too exit with 0.
constexpr std::chrono::milliseconds kill_grace_time{500};

Payload* find_payload(const Group& group, const Step& step) {
  const auto found = group.inbox.find({group.entered, group.members[step.member]});
  return found == group.inbox.end() ? nullptr : found->second.get();
}

bool misses_message_of(const Group& group, gaspi_rank_t rank) {
  if (!group.active) return false;
  return std::ranges::any_of(
      std::span(group.steps).subspan(group.active->next_step), [&](const Step& step) {
        if (step.action == Step::Action::send || group.members[step.member] != rank) return false;
        const Payload* payload = find_payload(group, step);
        return payload == nullptr || payload->state == Payload::State::lost;
      });
}

gaspi_return_t enter(Job& job, Group& group, const Reduction& reduction) {
  if (group.state != Group::State::committed) return GASPI_ERR_INV_GROUP;
  if (group.caller == std::this_thread::get_id()) return GASPI_ERR_ACTIVE_COLL;
  group.is_contended |= group.caller.has_value();
  if (group.caller) return GASPI_TIMEOUT;
  const auto& [first, second, third] = reduction.parameters;
  const std::uint64_t signature =
      fingerprint(std::array{static_cast<std::uint64_t>(reduction.kind), first, second, third});
  if (group.active) {
    if (group.active->signature == signature &&
        group.active->local_parameter == reduction.local_parameter) {
      return GASPI_SUCCESS;
    }
    return group.entered > group.last_possible ? GASPI_ERROR : GASPI_ERR_ACTIVE_COLL;
  }
  if (group.entered >= group.last_possible) return GASPI_ERROR;
  const gaspi_return_t prepared = reduction.prepare ? reduction.prepare(group) : GASPI_SUCCESS;
  if (prepared != GASPI_SUCCESS) return prepared;

  const auto* input = static_cast<const std::byte*>(reduction.input);
  group.active = Collective{.signature = signature,
                            .local_parameter = reduction.local_parameter,
                            .value = std::make_shared<Bytes>(input, input + reduction.size_bytes)};
  ++group.entered;
  for (const gaspi_rank_t rank : group.members) {
    const Rank& member = job.ranks[rank];
    if (member.flushed < member.written || member.replies < member.requests_sent) {
      group.active->unconfirmed.emplace_back(rank, member.written, member.requests_sent);
    }
  }
  return GASPI_SUCCESS;
}

void contribute(Job& job, const std::shared_ptr<Group>& group, const Step& step) {
  const Header header{.type = MessageType::contribution,
                      .subject = group->member_tokens[step.member],
                      .number = group->entered,
                      .signature = group->active->signature};
  const std::shared_ptr<Bytes>& value = group->active->value;
  ++group->sends_pending;
  job.when_done(send_payload(job, group->members[step.member], header, *value),
                [group, value](Status) { --group->sends_pending; });
}

// Returns success when all steps are done, or when the next one has data to combine in `operand`.
gaspi_return_t advance(Job& job, const std::shared_ptr<Group>& group, Payload& operand) {
  Collective& active = *group->active;
  const gaspi_return_t stuck = group->entered > group->last_possible ? GASPI_ERROR : GASPI_TIMEOUT;
  std::erase_if(active.unconfirmed, [&](const auto& entry) {
    const auto [rank, written, requests_sent] = entry;
    return has_settled(job, rank, written) &&
           check_reply(job.ranks[rank], requests_sent) != GASPI_TIMEOUT;
  });
  if (!active.unconfirmed.empty()) return stuck;

  for (; active.next_step < group->steps.size(); ++active.next_step) {
    const Step& step = group->steps[active.next_step];
    if (step.action == Step::Action::send) {
      contribute(job, group, step);
      continue;
    }
    Payload* payload = find_payload(*group, step);
    if (payload == nullptr || payload->state == Payload::State::arriving) return stuck;
    if (payload->signature != active.signature) {
      report("ranks " + std::to_string(job.self) + " and " + std::to_string(payload->sender) +
             " have called different collectives, or one with different arguments");
      return GASPI_ERROR;
    }
    if (payload->state == Payload::State::lost || payload->bytes.size() != active.value->size()) {
      return GASPI_ERROR;
    }
    if (step.action == Step::Action::replace) {
      active.value = std::make_shared<Bytes>(std::move(payload->bytes));
    } else if (!payload->bytes.empty()) {
      operand = *payload;
      return GASPI_SUCCESS;
    }
  }
  // The program may exit as soon as the call returns, and the others still need these.
  return group->sends_pending == 0 ? GASPI_SUCCESS : stuck;
}

gaspi_return_t take_steps(Job& job, const std::shared_ptr<Group>& group, const Reduction& reduction,
                          const Deadline& deadline) {
  // Only the caller changes `active`, so it may read it without the lock.
  Collective& active = *group->active;
  for (;;) {
    Payload operand;
    gaspi_return_t result =
        job.await(deadline.left(), [&] { return advance(job, group, operand); });
    if (result != GASPI_SUCCESS || operand.bytes.empty()) return result;
    // A user's operation gets pointers that it could write through.
    Bytes own = *active.value;
    auto combined = std::make_shared<Bytes>(own.size());
    const bool is_left = job.self < operand.sender;
    result = reduction.combine((is_left ? own : operand.bytes).data(),
                               (is_left ? operand.bytes : own).data(), combined->data());
    if (result != GASPI_SUCCESS) return result == GASPI_TIMEOUT ? result : GASPI_ERROR;
    job.locked([&] {
      active.value = std::move(combined);
      ++active.next_step;
    });
  }
}

void finish(Group& group, const Reduction& reduction) {
  std::ranges::copy(*group.active->value, static_cast<std::byte*>(reduction.output));
  group.active.reset();
  group.inbox.erase(group.inbox.begin(), group.inbox.lower_bound({group.entered + 1, 0}));
}

void await_kills(Job& job, const Deadline& deadline) {
  Duration rest{};
  job.locked([&] {
    if (job.last_kill) rest = *job.last_kill + kill_grace_time - Clock::now();
  });
  if (rest > Duration::zero()) job.await(deadline.left(rest), [] { return GASPI_TIMEOUT; });
}

}  // namespace

// Members beyond a power of two fold into their right neighbours first. Every combination is of two
// adjacent ranges of members, so all get the same bits, and the operation need not commute.
std::vector<Step> plan_steps(std::size_t own_index, std::size_t member_count) {
  using Action = Step::Action;
  const std::size_t width = std::bit_floor(member_count);
  const std::size_t pairs = member_count - width;
  const bool is_paired = own_index < 2 * pairs;
  if (is_paired && own_index % 2 == 0) {
    return {{Action::send, own_index + 1}, {Action::replace, own_index + 1}};
  }
  std::vector<Step> steps;
  if (is_paired) steps.push_back({Action::combine, own_index - 1});
  const std::size_t place = is_paired ? own_index / 2 : own_index - pairs;
  for (std::size_t bit = 1; bit < width; bit *= 2) {
    const std::size_t other = place ^ bit;
    const std::size_t partner = other < pairs ? 2 * other + 1 : other + pairs;
    steps.push_back({Action::send, partner});
    steps.push_back({Action::combine, partner});
  }
  if (is_paired) steps.push_back({Action::send, own_index - 1});
  return steps;
}

void announce_limit(Job& job, Group& group, std::uint64_t last_possible) {
  if (last_possible >= group.announced_limit) return;
  group.announced_limit = last_possible;
  group.last_possible = std::min(group.last_possible, last_possible);
  // A rank that gets an error from this must find the dead ranks in its state vector.
  std::vector<gaspi_rank_t> dead;
  for (const gaspi_rank_t rank : group.members) {
    const bool has_room =
        sizeof(Header) + (dead.size() + 1) * sizeof rank <= max_active_header_bytes;
    if (job.ranks[rank].is_corrupt() && has_room) dead.push_back(rank);
  }
  for (std::size_t index = 0; index < group.members.size(); ++index) {
    if (index == group.own_index) continue;
    send_control(job, group.members[index],
                 {.type = MessageType::group_limit,
                  .subject = group.member_tokens[index],
                  .number = last_possible},
                 std::as_bytes(std::span(dead)));
  }
}

void fail_collective(Job& job, Group& group) {
  announce_limit(job, group, group.entered - 1);
  if (group.caller) return;
  group.active.reset();
  group.inbox.clear();
}

void on_member_gone(Job& job, Group& group, gaspi_rank_t rank) {
  if (group.state != Group::State::committed || !std::ranges::binary_search(group.members, rank))
    return;
  announce_limit(job, group, group.entered - (misses_message_of(group, rank) ? 1 : 0));
}

void on_group_limit(Job& job, const Header& header, ConstBytes dead) {
  for (gaspi_rank_t rank = 0; dead.size() >= sizeof rank; dead = dead.subspan(sizeof rank)) {
    std::memcpy(&rank, dead.data(), sizeof rank);
    if (rank < job.ranks.size() && rank != job.self) job.ranks[rank].is_reported_dead = true;
  }
  Group* group = find_group(job, header.subject);
  if (group != nullptr) group->last_possible = std::min(group->last_possible, header.number);
}

void on_contribution(Job& job, const Header& header, const ActiveMessage& message) {
  Group* group = find_group(job, header.subject);
  // No member gets more than one collective ahead of another.
  if (group == nullptr || header.number < group->entered || header.number > group->entered + 1)
    return;
  group->inbox.try_emplace({header.number, header.sender},
                           take_payload(job, header, message, reduction_limit_bytes(job.config)));
}

gaspi_return_t run_collective(Job& job, gaspi_group_t id, const Reduction& reduction,
                              const Deadline& deadline) {
  std::shared_ptr<Group> group;
  gaspi_return_t result = job.await(deadline.left(), [&] {
    group = job.groups[id];
    const gaspi_return_t entered = group ? enter(job, *group, reduction) : GASPI_ERR_INV_GROUP;
    if (entered == GASPI_SUCCESS) group->caller = std::this_thread::get_id();
    return entered;
  });
  if (result == GASPI_SUCCESS) {
    result = guarded([&] { return take_steps(job, group, reduction, deadline); });
    job.locked([&] {
      group->caller.reset();
      if (std::exchange(group->is_contended, false)) job.wake_other_callers();
      if (result == GASPI_SUCCESS) {
        finish(*group, reduction);
      } else if (result != GASPI_TIMEOUT) {
        fail_collective(job, *group);
      }
      if (result != GASPI_TIMEOUT && reduction.conclude)
        result = reduction.conclude(*group, result);
      return result;
    });
    job.worker.progress();  // Sends the messages that a transport has batched.
  }
  if (result == GASPI_ERROR) await_kills(job, deadline);
  return result;
}

}  // namespace keel::gaspi
