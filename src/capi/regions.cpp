// The C API: the regions of workers and of contexts.
#include "capi/values.hpp"

namespace keel::capi {
namespace {

Rights rights_of(const keel_region_params_t& params) {
  const std::uint32_t all = number(Rights::all);
  if (params.denied_rights > all) refuse("this release has no such right", Status::unsupported);
  return static_cast<Rights>(all & ~params.denied_rights);
}

RegisterOptions register_options(const keel_region_params_t* given) {
  const keel_region_params_t params = read(given);
  check_flags(params.flags, 0);
  if (params.numa_node != 0 || params.address != nullptr) {
    refuse("only an allocation takes numa_node or address");
  }
  return {.rights = rights_of(params)};
}

AllocateOptions allocate_options(const keel_region_params_t* given) {
  const keel_region_params_t params = read(given);
  check_flags(params.flags, KEEL_ON_NUMA_NODE | KEEL_REPLACE);
  const bool has_node = (params.flags & KEEL_ON_NUMA_NODE) != 0;
  const bool replaces = (params.flags & KEEL_REPLACE) != 0;
  if (params.numa_node != 0 && !has_node) refuse("numa_node is set without KEEL_ON_NUMA_NODE");
  if (replaces && params.address == nullptr) refuse("KEEL_REPLACE is set without address");
  return {.rights = rights_of(params),
          .numa_node = has_node ? std::optional(params.numa_node) : std::nullopt,
          .address = params.address,
          .replace = replaces};
}

}  // namespace

extern "C" {

KEEL_C_API keel_status_t keel_register_memory(keel_worker_t worker, void* memory, size_t size,
                                              const keel_region_params_t* params,
                                              keel_region_t* region) {
  return guard_result(__func__, region, [&] {
    const RegisterOptions options = register_options(params);
    return number(from_c(worker).register_memory(bytes(memory, size), options).value());
  });
}

KEEL_C_API keel_status_t keel_allocate(keel_worker_t worker, size_t size,
                                       const keel_region_params_t* params, keel_region_t* region) {
  return guard_result(__func__, region, [&] {
    return number(from_c(worker).allocate(size, allocate_options(params)).value());
  });
}

KEEL_C_API keel_status_t keel_region_memory(keel_worker_t worker, keel_region_t region,
                                            void** memory, size_t* size) {
  return guard_memory(__func__, memory, size,
                      [&] { return from_c(worker).memory(Region{region.id}).value(); });
}

KEEL_C_API keel_status_t keel_deregister(keel_worker_t worker, keel_region_t region) {
  return guard(__func__, [&] { return from_c(worker).deregister(Region{region.id}); });
}

KEEL_C_API keel_status_t keel_pack_key(keel_worker_t worker, keel_region_t region, void* buffer,
                                       size_t capacity, size_t* size) {
  return guard_bytes(__func__, buffer, capacity, size,
                     [&] { return from_c(worker).pack_key(Region{region.id}); });
}

KEEL_C_API keel_status_t keel_context_register_memory(keel_context_t context, void* memory,
                                                      size_t size,
                                                      const keel_region_params_t* params,
                                                      keel_region_t* region) {
  return guard_result(__func__, region, [&] {
    const RegisterOptions options = register_options(params);
    return number(from_c(context).register_memory(bytes(memory, size), options).value());
  });
}

KEEL_C_API keel_status_t keel_context_allocate(keel_context_t context, size_t size,
                                               const keel_region_params_t* params,
                                               keel_region_t* region) {
  return guard_result(__func__, region, [&] {
    return number(from_c(context).allocate(size, allocate_options(params)).value());
  });
}

KEEL_C_API keel_status_t keel_context_region_memory(keel_context_t context, keel_region_t region,
                                                    void** memory, size_t* size) {
  return guard_memory(__func__, memory, size,
                      [&] { return from_c(context).memory(Region{region.id}).value(); });
}

KEEL_C_API keel_status_t keel_context_deregister(keel_context_t context, keel_region_t region) {
  return guard(__func__, [&] { return from_c(context).deregister(Region{region.id}); });
}

KEEL_C_API keel_status_t keel_context_pack_key(keel_context_t context, keel_region_t region,
                                               void* buffer, size_t capacity, size_t* size) {
  return guard_bytes(__func__, buffer, capacity, size,
                     [&] { return from_c(context).pack_key(Region{region.id}); });
}

}  // extern "C"
}  // namespace keel::capi
