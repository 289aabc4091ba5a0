// Sets workers up, and turns their failures into error messages.
#include "perf/growth/workers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "perf/options.hpp"

namespace keel::perf {

Context make_context(const GrowthConfig& config, Settings more) {
  for (Setting& setting : settings_for(config.transport, /*on_loopback=*/true)) {
    more.push_back(std::move(setting));
  }
  return Context::create(more).value();
}

Worker make_worker(const GrowthConfig& config) {
  return make_context(config).create_worker().value();
}

void fail(std::string_view what, Status status) {
  throw std::runtime_error(fmt::format("{} failed ({})", what, to_string(status)));
}

void require_equal(std::uint64_t received, std::uint64_t sent) {
  if (received == sent) return;
  throw std::runtime_error(fmt::format("a message holds {:#x}, not {:#x}", received, sent));
}

void require_transport(const GrowthConfig& config, Worker& worker, Target target) {
  // The first messages on one host may be through before the handshake is.
  wait_for(worker, worker.connected(target), "connecting");
  const EndpointInfo info = worker.info(target).value();
  if (info.error.status != Status::ok) throw Exception(info.error);
  if (info.transport == config.transport) return;
  throw std::runtime_error(
      fmt::format("a connection uses '{}', not {} ({}): lower --count, or raise "
                  "the limits on descriptors, mappings and locked memory",
                  info.transport, config.transport, info.transport_reason));
}

void AddressExchange::publish(std::size_t index, Worker& worker) const {
  const Address address = worker.address().value();
  Slot& slot = slots_[index];
  if (address.size() > slot.bytes.size()) throw std::runtime_error("an address is too long");
  std::copy(address.begin(), address.end(), slot.bytes.begin());
  slot.size_bytes = address.size();
}

ConstBytes AddressExchange::lookup(std::size_t index) const {
  const Slot& slot = slots_[index];
  while (slot.size_bytes == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return std::span(slot.bytes).first(slot.size_bytes);
}

WorkerPair::WorkerPair(const GrowthConfig& config, const Context& context)
    : sender(context.create_worker().value()), receiver(context.create_worker().value()) {
  to_receiver = sender.connect(receiver.address().value()).value();
  await(sender, sender.connected(to_receiver), "connecting");
  to_sender = receiver.connect(sender.address().value()).value();
  await(receiver, receiver.connected(to_sender), "connecting");
  require_transport(config, sender, to_receiver);
}

void WorkerPair::await(Worker& worker, Request request, std::string_view what) {
  while (!has_succeeded(worker, request, what)) progress();
}

}  // namespace keel::perf
