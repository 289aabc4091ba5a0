// Segments. Each is two regions: its data, and its notifications, which are always allocated.
#include "gaspi/groups.hpp"
#include "gaspi/messages.hpp"

namespace keel::gaspi {
namespace {

/// With no pointer, the memory is to be allocated.
struct SegmentOrder {
  gaspi_segment_id_t id = 0;
  gaspi_size_t size = 0;
  std::optional<void*> pointer{};
};

gaspi_return_t check_order(const Job& job, const SegmentOrder& order) {
  if (order.pointer && *order.pointer == nullptr) return GASPI_ERR_NULLPTR;
  if (order.size == 0) return GASPI_ERR_INV_SEGSIZE;
  if (count_used(job.segments) >= job.config.segment_max && !job.segments[order.id]) {
    return GASPI_ERR_MANY_SEG;
  }
  const bool is_free = order.id < job.config.segment_max && !job.segments[order.id];
  return is_free ? GASPI_SUCCESS : GASPI_ERR_INV_SEG;
}

std::shared_ptr<Segment> build_segment(Job& job, const SegmentOrder& order) {
  Worker& worker = job.worker;
  auto segment = std::make_shared<Segment>(worker);
  segment->is_bound = order.pointer.has_value();
  segment->data_region =
      (order.pointer ? worker.register_memory({static_cast<std::byte*>(*order.pointer), order.size})
                     : worker.allocate(order.size))
          .value();
  segment->data = worker.memory(segment->data_region).value();
  const std::size_t count = job.config.notification_num;
  segment->notification_region =
      worker.allocate(std::max<std::size_t>(count, 1) * sizeof(gaspi_notification_t)).value();
  segment->notifications = {
      reinterpret_cast<gaspi_notification_t*>(worker.memory(segment->notification_region)->data()),
      count};
  for (const Region region : {segment->data_region, segment->notification_region}) {
    const Bytes key = worker.pack_key(region).value();
    segment->keys.insert(segment->keys.end(), key.begin(), key.end());
  }
  return segment;
}

gaspi_return_t add_segment(Job& job, const SegmentOrder& order) {
  try {
    job.segments[order.id] = build_segment(job, order);
  } catch (const Exception& error) {
    report("cannot make segment " + std::to_string(order.id) + ": " + error.what());
    return GASPI_ERR_MEMALLOC;
  }
  on_segment(job, {.sender = job.self, .subject = order.id}, job.segments[order.id]->keys);
  return GASPI_SUCCESS;
}

gaspi_return_t register_segment(Job& job, gaspi_segment_id_t id, gaspi_rank_t rank) {
  if (rank == job.self) return GASPI_SUCCESS;
  Segment& segment = *job.segments[id];
  std::uint64_t& ticket = segment.tickets[rank];
  if (ticket == 0) ticket = ask(job, rank, {.topic = Topic::segment, .subject = id}, segment.keys);
  return check_answer(job.ranks[rank], ticket);
}

gaspi_return_t remove_segment(Job& job, gaspi_segment_id_t id) {
  const std::shared_ptr<Segment> segment = std::move(job.segments[id]);
  if (!segment) return GASPI_ERR_INV_SEG;
  // The caller may free such memory now, even if a request still shares the segment.
  if (segment->is_bound)
    (void)job.worker.deregister(std::exchange(segment->data_region, Region::none));
  on_segment(job, {.sender = job.self, .subject = id}, {});
  for (const auto& [rank, ticket] : segment->tickets) {
    tell(job, rank, {.topic = Topic::segment_gone, .subject = id});
  }
  job.rouse_other_callers();
  return GASPI_SUCCESS;
}

gaspi_return_t make_alone(const SegmentOrder& order) {
  return with_lock([&](Job& job) {
    const gaspi_return_t checked = check_order(job, order);
    return checked == GASPI_SUCCESS ? add_segment(job, order) : checked;
  });
}

// A member that has no memory takes part all the same, so that the others do not wait for it.
gaspi_return_t make_together(Job& job, const SegmentOrder& order, gaspi_group_t group,
                             gaspi_timeout_t timeout) {
  unsigned char lacks_memory = 0;
  const auto prepare = [&](const Group& members) {
    const gaspi_return_t checked = check_order(job, order);
    if (checked != GASPI_SUCCESS) return checked;
    lacks_memory = add_segment(job, order) == GASPI_SUCCESS ? 0 : 1;
    if (lacks_memory != 0) return GASPI_SUCCESS;
    job.segments[order.id]->is_provisional = true;
    for (const gaspi_rank_t rank : members.members) register_segment(job, order.id, rank);
    return GASPI_SUCCESS;
  };
  const auto either = [](void* left, void* right, void* result) {
    *static_cast<std::byte*>(result) =
        *static_cast<std::byte*>(left) | *static_cast<std::byte*>(right);
    return GASPI_SUCCESS;
  };
  const Reduction reduction{.kind = CollectiveKind::segment,
                            .parameters = {order.id},
                            .input = &lacks_memory,
                            .output = &lacks_memory,
                            .size_bytes = sizeof lacks_memory,
                            .combine = either,
                            .prepare = prepare};
  gaspi_return_t result = run_collective(job, group, reduction, Patience(timeout));
  if (result == GASPI_SUCCESS && lacks_memory != 0) result = GASPI_ERR_MEMALLOC;
  if (result != GASPI_SUCCESS && result != GASPI_ERROR && result != GASPI_ERR_MEMALLOC)
    return result;
  return job.locked([&] {
    Segment* segment = job.segments[order.id].get();
    if (segment != nullptr && std::exchange(segment->is_provisional, false) &&
        result != GASPI_SUCCESS) {
      remove_segment(job, order.id);
    }
    return result;
  });
}

}  // namespace

// With no valid keys, the segment is forgotten.
void on_segment(Job& job, const Notice& notice, ConstBytes keys) {
  if (notice.subject >= most_ids) return;
  auto& known = job.ranks[notice.sender].segments;
  if (known.size() <= notice.subject) known.resize(notice.subject + 1);
  known[notice.subject].reset();
  if (keys.empty()) return;
  const auto data = RemoteKey::unpack(keys.first(keys.size() / 2));
  const auto notifications = RemoteKey::unpack(keys.subspan(keys.size() / 2));
  if (data && notifications)
    known[notice.subject] = RemoteSegment{data.value(), notifications.value()};
}

extern "C" {

gaspi_return_t pgaspi_segment_alloc(gaspi_segment_id_t segment, gaspi_size_t size,
                                    gaspi_alloc_t /*policy*/) {
  return make_alone({segment, size});
}

gaspi_return_t pgaspi_segment_bind(gaspi_segment_id_t segment, gaspi_pointer_t pointer,
                                   gaspi_size_t size, gaspi_memory_description_t /*description*/) {
  return make_alone({segment, size, pointer});
}

gaspi_return_t pgaspi_segment_create(gaspi_segment_id_t segment, gaspi_size_t size,
                                     gaspi_group_t group, gaspi_timeout_t timeout,
                                     gaspi_alloc_t /*policy*/) {
  return with_job([&](Job& job) { return make_together(job, {segment, size}, group, timeout); });
}

gaspi_return_t pgaspi_segment_use(gaspi_segment_id_t segment, gaspi_pointer_t pointer,
                                  gaspi_size_t size, gaspi_group_t group, gaspi_timeout_t timeout,
                                  gaspi_memory_description_t /*description*/) {
  return with_job([&](Job& job) {
    return make_together(job, {segment, size, pointer}, group, timeout);
  });
}

gaspi_return_t pgaspi_segment_register(gaspi_segment_id_t segment, gaspi_rank_t rank,
                                       gaspi_timeout_t timeout) {
  return with_attempts(timeout, [&](Job& job) {
    if (rank >= job.ranks.size()) return GASPI_ERR_INV_RANK;
    if (job.ranks[rank].life == Life::dead) return GASPI_ERROR;
    return job.segments[segment] ? register_segment(job, segment, rank) : GASPI_ERR_INV_SEG;
  });
}

gaspi_return_t pgaspi_segment_delete(gaspi_segment_id_t segment) {
  return with_lock([&](Job& job) { return remove_segment(job, segment); });
}

gaspi_return_t pgaspi_segment_num(gaspi_number_t* count) {
  return with_lock([&](Job& job) { return give(count, count_used(job.segments)); });
}

gaspi_return_t pgaspi_segment_list(gaspi_number_t count, gaspi_segment_id_t* segments) {
  return with_lock([&](Job& job) {
    if (segments == nullptr && count > 0) return GASPI_ERR_NULLPTR;
    if (count < count_used(job.segments)) return GASPI_ERR_INV_NUM;
    for (std::size_t id = 0; id < most_ids; ++id) {
      if (job.segments[id]) give(segments++, id);
    }
    return GASPI_SUCCESS;
  });
}

gaspi_return_t pgaspi_segment_ptr(gaspi_segment_id_t segment, gaspi_pointer_t* pointer) {
  return with_lock([&](Job& job) {
    const Segment* found = job.segments[segment].get();
    return found == nullptr ? GASPI_ERR_INV_SEG : give(pointer, found->data.data());
  });
}

gaspi_return_t pgaspi_segment_size(gaspi_segment_id_t segment, gaspi_rank_t rank,
                                   gaspi_size_t* size) {
  return with_lock([&](Job& job) {
    if (rank >= job.ranks.size()) return GASPI_ERR_INV_RANK;
    const RemoteSegment* found = job.find_remote(rank, segment);
    return found == nullptr ? GASPI_ERR_INV_SEG : give(size, found->data.size_bytes());
  });
}

gaspi_return_t pgaspi_segment_avail_local(gaspi_segment_id_t* segment) {
  return with_lock([&](Job& job) {
    const std::size_t id = first_free(job.segments, job.config.segment_max);
    return id == job.config.segment_max ? GASPI_ERR_MANY_SEG : give(segment, id);
  });
}

}  // extern "C"
}  // namespace keel::gaspi
