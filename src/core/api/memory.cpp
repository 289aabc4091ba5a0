// The public worker: regions and remote memory access.
#include "core/api/call.hpp"
#include "core/endpoint/rma_flush.hpp"
#include "core/endpoint/rma_posting.hpp"
#include "core/endpoint/rma_target.hpp"
#include "core/wireup/connect.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::change;
using detail::EndpointImpl;
using detail::inspect;
using detail::KeyAccess;
using detail::LocalRegion;
using detail::WorkerImpl;

namespace {

std::uint64_t make_nonce(WorkerImpl& worker) {
  std::uint64_t nonce = 0;
  worker.platform.random(detail::writable_bytes_of(nonce));
  return nonce;
}

Result<Region> tell_device(WorkerImpl& worker, Result<Region> made) {
  if (!made) return made;
  LocalRegion& region = *worker.regions.find(*made);
  const auto add = [&] {
    worker.platform.add_region(region.id, region.memory,
                               {region.key.rights, region.arena != nullptr});
  };
  if (detail::try_allocating(add)) return made;
  detail::deregister(worker, region);
  return detail::out_of_memory();
}

template <class Value, class Body>
Result<Value> with_region(WorkerImpl* worker, Region id, Body body) {
  return inspect<Result<Value>>(worker, [&](WorkerImpl& usable) -> Result<Value> {
    LocalRegion* region = usable.regions.find(id);
    if (region == nullptr)
      return Error{Status::invalid_argument, "that is no region of this worker"};
    return body(*region);
  });
}

// Flush and fence have nothing to do for a peer that was never connected, and do not connect it.
template <class Return, class Body>
Return with_endpoint_or_all(WorkerImpl* worker, Target target, Body body) {
  return change<Return>(worker, [&](WorkerImpl& usable) {
    EndpointImpl* endpoint = find_endpoint(usable, target);
    if (endpoint != nullptr || target.is_any()) return body(usable, endpoint);
    const bool is_in_table = usable.address_table.find(target.peer()) != nullptr;
    return Return{is_in_table ? Status::ok : why_unresolved(usable, target)};
  });
}

[[gnu::noinline]] Request put_any(WorkerImpl* worker, Target target, const RemoteKey& key,
                                  std::uint64_t offset, const ConstBuffers& data,
                                  const PutOptions& options) {
  return post(worker, target, [&](EndpointImpl& endpoint) {
    return post_put(endpoint, KeyAccess::fields(key), offset, data, options);
  });
}

}  // namespace

Result<Region> Worker::register_memory(MutableBytes memory, const RegisterOptions& options) {
  return change<Result<Region>>(impl_, [&](WorkerImpl& worker) {
    return tell_device(worker, worker.regions.add(memory, options.rights, make_nonce(worker)));
  });
}

Result<Region> Worker::allocate(std::size_t size_bytes, const AllocateOptions& options) try {
  auto own_arena = detail::Regions::make_own_arena(size_bytes, options);
  return change<Result<Region>>(impl_, [&](WorkerImpl& worker) -> Result<Region> {
    if (!own_arena) return own_arena.error();
    return tell_device(worker, worker.regions.allocate(size_bytes, options, make_nonce(worker),
                                                       std::move(own_arena).value()));
  });
} catch (const std::bad_alloc&) {
  return detail::out_of_memory();
}

Result<MutableBytes> Worker::memory(Region region) {
  return with_region<MutableBytes>(impl_, region,
                                   [](const LocalRegion& local) { return local.memory; });
}

// Only now is the region opened to an RDMA device, since that takes its pages and pins them.
Result<std::vector<std::byte>> Worker::pack_key(Region region) try {
  const auto exposer = with_region<detail::Registrar>(impl_, region, [this](LocalRegion& local) {
    return local.has_been_packed
               ? nullptr
               : impl_->platform.prepare_registration(local.memory, local.key.rights);
  });
  if (!exposer) return exposer.error();
  detail::MemoryHandle exposure = *exposer ? (*exposer)() : detail::MemoryHandle();
  return with_region<detail::Bytes>(impl_, region, [&](LocalRegion& local) {
    if (!std::exchange(local.has_been_packed, true) && exposure.key) {
      local.key.device = exposure.key;
      local.registration = std::move(exposure.registration);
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
  return inspect<Status>(impl_, [&](WorkerImpl& worker) {
    LocalRegion* local = worker.regions.find(region);
    if (local == nullptr) return Status::invalid_argument;
    worker.loop.rouse();
    unused = detail::deregister(worker, *local);
    return Status::ok;
  });
}

[[gnu::flatten]] Request Worker::put(Target target, const RemoteKey& key, std::uint64_t offset,
                                     const ConstBuffers& data, const PutOptions& options) {
  Request outcome(Status::ok);
  const auto fast_path = [&](WorkerImpl& worker) {
    return try_put_short(find_endpoint(worker, target), KeyAccess::fields(key), offset, data,
                         outcome);
  };
  if (!options.signal && try_fast_path(impl_, fast_path)) return outcome;
  return put_any(impl_, target, key, offset, data, options);
}

Request Worker::get(Target target, const RemoteKey& key, std::uint64_t offset,
                    const MutableBuffers& buffer, const Deadline& deadline) {
  return post(impl_, target, [&](EndpointImpl& endpoint) {
    return post_get(endpoint, KeyAccess::fields(key), offset, buffer, deadline);
  });
}

Request Worker::atomic(Target target, const RemoteKey& key, std::uint64_t offset,
                       const Atomic& operation, void* fetched, const Deadline& deadline) {
  return post(impl_, target, [&](EndpointImpl& endpoint) {
    return post_atomic(endpoint, KeyAccess::fields(key), offset, operation, fetched, deadline);
  });
}

Request Worker::flush(Target target, const Deadline& deadline) {
  return with_endpoint_or_all<Request>(impl_, target,
                                       [&](WorkerImpl& worker, EndpointImpl* endpoint) {
                                         return post_flush(worker, endpoint, deadline);
                                       });
}

Status Worker::fence(Target target) {
  return with_endpoint_or_all<Status>(impl_, target,
                                      [](WorkerImpl& worker, EndpointImpl* endpoint) {
                                        post_fence(worker, endpoint);
                                        return Status::ok;
                                      });
}

}  // namespace keel
