// Passes the calls about regions to the transports that have the capability.
#include "transports/platform.hpp"

namespace keel::detail {

Transport* Platform::transport_with(bool TransportCapabilities::*capability) {
  for (Transport* transport : transports()) {
    if (transport->capabilities().*capability) return transport;
  }
  return nullptr;
}

void Platform::add_region(Region id, MutableBytes memory, const RegionTraits& traits) {
  for (Transport* transport : transports()) transport->add_region(id, memory, traits);
}

void Platform::remove_region(Region id, MutableBytes memory) {
  for (Transport* transport : transports()) transport->remove_region(id, memory);
}

Registrar Platform::prepare_registration(MutableBytes memory, Rights rights) {
  Transport* transport = transport_with(&TransportCapabilities::has_rdma);
  return transport == nullptr ? nullptr : transport->prepare_registration(memory, rights);
}

void Platform::quiesce_stores() noexcept {
  for (Transport* transport : transports()) transport->quiesce_stores();
}

}  // namespace keel::detail
