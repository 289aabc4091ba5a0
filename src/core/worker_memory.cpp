// The public worker: regions and remote memory access.
#include "core/call.hpp"
#include "core/connecting.hpp"
#include "core/rma_flush.hpp"
#include "core/rma_posting.hpp"
#include "core/rma_target.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::change;
using detail::Connection;
using detail::Engine;
using detail::inspect;
using detail::KeyAccess;
using detail::LocalRegion;

namespace {

std::uint64_t make_nonce(Engine& engine) {
  std::uint64_t nonce = 0;
  engine.platform.random(detail::writable_bytes_of(nonce));
  return nonce;
}

Result<Region> tell_device(Engine& engine, Result<Region> made) {
  detail::Rdma* rdma = engine.platform.rdma();
  if (!made || rdma == nullptr) return made;
  LocalRegion& region = *engine.regions.find(*made);
  const auto add = [&] {
    rdma->add_region(region.id, region.memory, {region.key.rights, region.arena != nullptr});
  };
  if (detail::try_allocating(add)) return made;
  detail::deregister(engine, region);
  return detail::out_of_memory();
}

template <class Value, class Body>
Result<Value> with_region(Engine* engine, Region id, Body body) {
  return inspect<Result<Value>>(engine, [&](Engine& usable) -> Result<Value> {
    LocalRegion* region = usable.regions.find(id);
    if (region == nullptr)
      return Error{Status::invalid_argument, "that is no region of this worker"};
    return body(*region);
  });
}

// Flush and fence have nothing to do for a peer that was never connected, and do not connect it.
template <class Return, class Body>
Return with_endpoint_or_all(Engine* engine, Target target, Body body) {
  return change<Return>(engine, [&](Engine& usable) {
    Connection* connection = find_connection(usable, target);
    if (connection != nullptr || target.is_any()) return body(usable, connection);
    const bool is_in_table = usable.directory.find(target.peer()) != nullptr;
    return Return{is_in_table ? Status::ok : why_unresolved(usable, target)};
  });
}

[[gnu::noinline]] Request put_any(Engine* engine, Target target, const RemoteKey& key,
                                  std::uint64_t offset, const ConstBuffers& data,
                                  const PutOptions& options) {
  return post(engine, target, [&](Connection& connection) {
    return post_put(connection, KeyAccess::fields(key), offset, data, options);
  });
}

}  // namespace

Result<Region> Worker::register_memory(MutableBytes memory, const RegisterOptions& options) {
  return change<Result<Region>>(engine_, [&](Engine& engine) {
    return tell_device(engine, engine.regions.add(memory, options.rights, make_nonce(engine)));
  });
}

Result<Region> Worker::allocate(std::size_t size_bytes, const AllocateOptions& options) try {
  auto own_arena = detail::Regions::make_own_arena(size_bytes, options);
  return change<Result<Region>>(engine_, [&](Engine& engine) -> Result<Region> {
    if (!own_arena) return own_arena.error();
    return tell_device(engine, engine.regions.allocate(size_bytes, options, make_nonce(engine),
                                                       std::move(own_arena).value()));
  });
} catch (const std::bad_alloc&) {
  return detail::out_of_memory();
}

Result<MutableBytes> Worker::memory(Region region) {
  return with_region<MutableBytes>(engine_, region,
                                   [](const LocalRegion& local) { return local.memory; });
}

// Only now is the region opened to an RDMA device, since that takes its pages and pins them.
Result<std::vector<std::byte>> Worker::pack_key(Region region) try {
  const auto exposer = with_region<detail::Exposer>(engine_, region, [this](LocalRegion& local) {
    detail::Rdma* rdma = local.has_been_packed ? nullptr : engine_->platform.rdma();
    return rdma == nullptr ? nullptr : rdma->prepare_exposure(local.memory, local.key.rights);
  });
  if (!exposer) return exposer.error();
  detail::Exposure exposure = *exposer ? (*exposer)() : detail::Exposure();
  return with_region<detail::Bytes>(engine_, region, [&](LocalRegion& local) {
    if (!std::exchange(local.has_been_packed, true) && exposure.key) {
      local.key.device = exposure.key;
      local.registration = std::move(exposure.registration);
      ++engine_->counters.ib_registrations;
    }
    return detail::pack_key(local.key);
  });
} catch (const std::bad_alloc&) {
  return detail::out_of_memory();
}

Status Worker::deregister(Region region) {
  std::shared_ptr<detail::Arena> unused;  // its pages take long to free, so it outlives the lock
  // Also while the worker is being destroyed, since the last handlers may free memory.
  return inspect<Status>(engine_, [&](Engine& engine) {
    LocalRegion* local = engine.regions.find(region);
    if (local == nullptr) return Status::invalid_argument;
    engine.driver.rouse();
    unused = detail::deregister(engine, *local);
    return Status::ok;
  });
}

[[gnu::flatten]] Request Worker::put(Target target, const RemoteKey& key, std::uint64_t offset,
                                     const ConstBuffers& data, const PutOptions& options) {
  Request outcome(Status::ok);
  const auto short_way = [&](Engine& engine) {
    return try_put_short(find_connection(engine, target), KeyAccess::fields(key), offset, data,
                         outcome);
  };
  if (!options.signal && try_briefly(engine_, short_way)) return outcome;
  return put_any(engine_, target, key, offset, data, options);
}

Request Worker::get(Target target, const RemoteKey& key, std::uint64_t offset,
                    const MutableBuffers& buffer, const Deadline& deadline) {
  return post(engine_, target, [&](Connection& connection) {
    return post_get(connection, KeyAccess::fields(key), offset, buffer, deadline);
  });
}

Request Worker::atomic(Target target, const RemoteKey& key, std::uint64_t offset,
                       const Atomic& operation, void* fetched, const Deadline& deadline) {
  return post(engine_, target, [&](Connection& connection) {
    return post_atomic(connection, KeyAccess::fields(key), offset, operation, fetched, deadline);
  });
}

Request Worker::flush(Target target, const Deadline& deadline) {
  return with_endpoint_or_all<Request>(engine_, target,
                                       [&](Engine& engine, Connection* connection) {
                                         return post_flush(engine, connection, deadline);
                                       });
}

Status Worker::fence(Target target) {
  return with_endpoint_or_all<Status>(engine_, target, [](Engine& engine, Connection* connection) {
    post_fence(engine, connection);
    return Status::ok;
  });
}

}  // namespace keel
