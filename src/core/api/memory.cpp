// The public worker: regions and remote memory access.
#include "core/api/call.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::EndpointImpl;
using detail::KeyAccess;
using detail::LocalRegion;
using detail::PacketType;
using detail::with_lock;
using detail::with_lock_and_wake;
using detail::WorkerImpl;

namespace {

// Returns what `Regions::remove` does.
std::shared_ptr<detail::Arena> deregister_region(WorkerImpl& worker, LocalRegion& region) {
  while (!region.readers.empty()) region.readers.front().on_deregistered();
  worker.wireup.bond_commons.replay_pool.stop_borrowing(region.memory);
  const auto transports = worker.platform->transports();
  for (auto* each : transports) each->remove_region(region.id, region.memory);
  worker.regions.revoke(region);
  if (region.arena && region.has_been_packed) {
    for (auto* each : transports) each->quiesce_stores();
  }
  return worker.regions.remove(region);
}

// Tells the transports of a new region.
Result<Region> announce(WorkerImpl& worker, Result<Region> made) {
  if (!made) return made;
  LocalRegion& region = *worker.regions.find(*made);
  const auto add = [&] {
    for (auto* each : worker.platform->transports())
      each->add_region(region.id, region.memory, {region.key.rights, region.arena != nullptr});
  };
  if (try_allocating(add)) return made;
  deregister_region(worker, region);
  return detail::out_of_memory();
}

template <class Value, class Body>
Result<Value> with_region(WorkerImpl* worker, Region id, Body body) {
  return with_lock<Result<Value>>(worker, [&](WorkerImpl& usable) -> Result<Value> {
    LocalRegion* region = usable.regions.find(id);
    if (region == nullptr)
      return Error{Status::invalid_argument, "that is no region of this worker"};
    return body(*region);
  });
}

// Flush and fence have nothing to do for a peer that was never connected, and do not connect it.
template <class Return, class Body>
Return with_endpoint_or_all(WorkerImpl* worker, Target target, Body body) {
  return with_lock_and_wake<Return>(worker, [&](WorkerImpl& usable) {
    EndpointImpl* endpoint = usable.wireup.find(target);
    if (endpoint != nullptr || target.is_any()) return body(usable, endpoint);
    const bool is_in_table = usable.wireup.is_in_table(target);
    return Return{is_in_table ? Status::ok : usable.wireup.why_unresolved(target)};
  });
}

// The fast path of a put with no signal. If it gives nothing, nothing has happened.
std::optional<Request> try_put(EndpointImpl* endpoint, const RemoteKey& key, std::uint64_t offset,
                               const ConstBuffers& data) {
  if (endpoint == nullptr || !endpoint->protocols().initiator || !detail::is_one_piece(data))
    return std::nullopt;
  return endpoint->protocols().initiator->try_put(KeyAccess::fields(key), offset,
                                                  data.pieces().front());
}

[[gnu::noinline, gnu::flatten]] Request put_slow_path(WorkerImpl* worker, Target target,
                                                      const RemoteKey& key, std::uint64_t offset,
                                                      const ConstBuffers& data,
                                                      const PutOptions& options) {
  return post(worker, target, [&](EndpointImpl& endpoint) {
    const auto outcome = options.signal ? std::nullopt : try_put(&endpoint, key, offset, data);
    if (outcome) return *outcome;
    detail::WorkRequest work{PacketType::put, &KeyAccess::fields(key), offset};
    if (const auto& signal = options.signal) {
      work.atomic = &signal->update;
      work.signal_key = signal->key == nullptr ? work.key : &KeyAccess::fields(*signal->key);
      work.signal_offset = signal->offset;
      work.wakes = signal->wake;
    }
    return endpoint.protocols().use_initiator().post(work, data, options.deadline);
  });
}

}  // namespace

Result<Region> Worker::register_memory(MutableBytes memory, const RegisterOptions& options) {
  return with_lock_and_wake<Result<Region>>(impl_, [&](WorkerImpl& worker) {
    return announce(worker, worker.regions.add(memory, options.rights,
                                               worker.platform->random_value<std::uint64_t>()));
  });
}

Result<Region> Worker::allocate(std::size_t size_bytes, const AllocateOptions& options) try {
  auto own_arena = detail::Regions::make_own_arena(size_bytes, options);
  return with_lock_and_wake<Result<Region>>(impl_, [&](WorkerImpl& worker) -> Result<Region> {
    if (!own_arena) return own_arena.error();
    return announce(worker, worker.regions.allocate(size_bytes, options,
                                                    worker.platform->random_value<std::uint64_t>(),
                                                    std::move(own_arena).value()));
  });
} catch (const std::bad_alloc&) {
  return detail::out_of_memory();
}

Result<MutableBytes> Worker::memory(Region region) {
  return with_region<MutableBytes>(impl_, region,
                                   [](const LocalRegion& local) { return local.memory; });
}

// Only now is the region registered with a NIC, since that faults its pages in and pins them.
Result<std::vector<std::byte>> Worker::pack_key(Region region) try {
  const auto registrar = with_region<detail::Registrar>(impl_, region, [this](LocalRegion& local) {
    auto* nic = impl_->platform->transport_with(&detail::TransportCapabilities::has_rdma);
    if (local.has_been_packed || nic == nullptr) return detail::Registrar();
    return nic->prepare_registration(local.memory, local.key.rights);
  });
  if (!registrar) return registrar.error();
  detail::MemoryHandle handle = *registrar ? (*registrar)() : detail::MemoryHandle();
  return with_region<detail::Bytes>(impl_, region, [&](LocalRegion& local) {
    if (!std::exchange(local.has_been_packed, true) && handle.key) {
      local.key.rkey = handle.key;
      local.registration = std::move(handle.registration);
      ++impl_->counters.ib_registrations;
    }
    return detail::pack_key(local.key);
  });
} catch (const std::bad_alloc&) {
  return detail::out_of_memory();
}

Status Worker::deregister(Region region) {
  std::shared_ptr<detail::Arena> unused;  // its pages take long to free, so it outlives the lock
  // Also while the worker is being destroyed, since the last handlers may free memory.
  return with_lock<Status>(impl_, [&](WorkerImpl& worker) {
    LocalRegion* local = worker.regions.find(region);
    if (local == nullptr) return Status::invalid_argument;
    worker.loop.wake_sleeper();
    unused = deregister_region(worker, *local);
    return Status::ok;
  });
}

[[gnu::flatten]] Request Worker::put(Target target, const RemoteKey& key, std::uint64_t offset,
                                     const ConstBuffers& data, const PutOptions& options) {
  if (has_fast_path(impl_) && !options.signal) [[likely]] {
    if (auto outcome = try_put(impl_->wireup.find(target), key, offset, data)) return *outcome;
  }
  return put_slow_path(impl_, target, key, offset, data, options);
}

[[gnu::flatten]] Request Worker::get(Target target, const RemoteKey& key, std::uint64_t offset,
                                     const MutableBuffers& buffer, const Deadline& deadline) {
  return post(impl_, target, [&](EndpointImpl& endpoint) {
    return endpoint.protocols().use_initiator().post(
        {PacketType::get, &KeyAccess::fields(key), offset}, buffer, deadline);
  });
}

[[gnu::flatten]] Request Worker::atomic(Target target, const RemoteKey& key, std::uint64_t offset,
                                        const Atomic& operation, void* fetched,
                                        const Deadline& deadline) {
  return post(impl_, target, [&](EndpointImpl& endpoint) {
    const MutableBuffers buffer(fetched,
                                fetched == nullptr ? 0 : detail::width_bytes(operation.type));
    return endpoint.protocols().use_initiator().post(
        {PacketType::atomic, &KeyAccess::fields(key), offset, &operation}, buffer, deadline);
  });
}

Request Worker::flush(Target target, const Deadline& deadline) {
  return with_endpoint_or_all<Request>(
      impl_, target, [&](WorkerImpl& worker, EndpointImpl* endpoint) {
        return worker.shared.flusher.flush(
            endpoint == nullptr ? nullptr : &endpoint->protocols().use_initiator(), deadline);
      });
}

Status Worker::fence(Target target) {
  return with_endpoint_or_all<Status>(impl_, target,
                                      [](WorkerImpl& worker, EndpointImpl* endpoint) {
                                        detail::full_fence();  // orders the mapped accesses
                                        if (endpoint == nullptr) worker.shared.flusher.fence_all();
                                        if (endpoint != nullptr && endpoint->protocols().initiator)
                                          endpoint->protocols().initiator->fence();
                                        return Status::ok;
                                      });
}

}  // namespace keel
