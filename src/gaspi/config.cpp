// The settings, and the calls that read one each.
#include <climits>
#include <mutex>

#include "gaspi/job.hpp"
#include "keel/diagnostics.hpp"

namespace keel::gaspi {
namespace {

std::mutex config_mutex;
bool is_config_frozen = false;
bool has_network = false;
gaspi_config_t settings{
    .logger = 1,
    .sn_port = 0,
    .net_info = 0,
    .user_net = 0,
    .sn_persistent = 1,
    .sn_timeout = 30'000,
    .dev_config = {.network_type = GASPI_ETHERNET, .params = {}},
    .network = GASPI_ETHERNET,
    .queue_size_max = 1024,
    .queue_num = 8,
    .group_max = 32,
    // One short of the limit, so that a loop up to it with a `gaspi_segment_id_t` ends.
    .segment_max = max_ids - 1,
    .transfer_size_max = gaspi_size_t{1} << 30,
    .notification_num = 65'536,
    .passive_queue_size_max = 1024,
    .passive_transfer_size_max = 65'535,
    .allreduce_buf_size = 255 * sizeof(double),
    .allreduce_elem_max = 255,
    .rw_list_elem_max = 65'535,
    .build_infrastructure = GASPI_TOPOLOGY_STATIC,
    .user_defined = nullptr,
};

bool is_in_range(std::string_view name, gaspi_size_t value, gaspi_size_t most = ULONG_MAX) {
  if (value >= 1 && value <= most) return true;
  report(
      "gaspi_config_set: " + std::string(name) + " is " + std::to_string(value) +
      (value == 0 ? ", and must be at least 1" : ", and must be at most " + std::to_string(most)));
  return false;
}

bool is_valid(const gaspi_config_t& config) {
  return is_in_range("queue_num", config.queue_num, max_queues) &&
         is_in_range("queue_size_max", config.queue_size_max) &&
         is_in_range("group_max", config.group_max, max_ids) &&
         is_in_range("segment_max", config.segment_max, max_ids) &&
         is_in_range("transfer_size_max", config.transfer_size_max) &&
         is_in_range("passive_transfer_size_max", config.passive_transfer_size_max) &&
         is_in_range("allreduce_buf_size", config.allreduce_buf_size) &&
         is_in_range("allreduce_elem_max", config.allreduce_elem_max) &&
         is_in_range("rw_list_elem_max", config.rw_list_elem_max);
}

gaspi_config_t current_config() {
  const std::lock_guard lock(config_mutex);
  return settings;
}

// The type of the network between hosts. The port that a worker uses is listed first.
gaspi_network_t find_network() {
  const Result<Context> context = Context::create();
  if (!context) return GASPI_ETHERNET;  // `gaspi_proc_init` reports it
  for (const TransportInfo& transport : transports(*context)) {
    if (transport.name != "ib" || !transport.usable) continue;
    return transport.devices.front().reason.starts_with("RoCE") ? GASPI_ROCE : GASPI_IB;
  }
  return GASPI_ETHERNET;
}

// The network is looked up only on demand, since that opens every NIC.
gaspi_config_t config_with_network() {
  const std::lock_guard lock(config_mutex);
  if (!has_network) settings.network = settings.dev_config.network_type = find_network();
  has_network = true;
  return settings;
}

}  // namespace

gaspi_config_t freeze_config() {
  const std::lock_guard lock(config_mutex);
  is_config_frozen = true;
  return settings;
}

extern "C" {

gaspi_return_t pgaspi_config_get(gaspi_config_t* config) {
  return guarded([&] { return give(config, config_with_network()); });
}

gaspi_return_t pgaspi_config_set(gaspi_config_t config) {
  return guarded([&] {
    const std::lock_guard lock(config_mutex);
    if (is_config_frozen) return GASPI_ERR_INITED;
    if (!is_valid(config)) return GASPI_ERR_CONFIG;
    settings = config;
    has_network = true;
    return GASPI_SUCCESS;
  });
}

gaspi_return_t pgaspi_group_max(gaspi_number_t* count) {
  return give(count, current_config().group_max);
}
gaspi_return_t pgaspi_segment_max(gaspi_number_t* count) {
  return give(count, current_config().segment_max);
}
gaspi_return_t pgaspi_queue_size_max(gaspi_number_t* count) {
  return give(count, current_config().queue_size_max);
}
gaspi_return_t pgaspi_notification_num(gaspi_number_t* count) {
  return give(count, current_config().notification_num);
}
gaspi_return_t pgaspi_allreduce_elem_max(gaspi_number_t* count) {
  return give(count, current_config().allreduce_elem_max);
}
gaspi_return_t pgaspi_rw_list_elem_max(gaspi_number_t* count) {
  return give(count, current_config().rw_list_elem_max);
}
gaspi_return_t pgaspi_transfer_size_max(gaspi_size_t* size) {
  return give(size, current_config().transfer_size_max);
}
gaspi_return_t pgaspi_passive_transfer_size_max(gaspi_size_t* size) {
  return give(size, current_config().passive_transfer_size_max);
}
gaspi_return_t pgaspi_allreduce_buf_size(gaspi_size_t* size) {
  return give(size, reduction_limit_bytes(current_config()));
}
gaspi_return_t pgaspi_network_type(gaspi_network_t* network) {
  return guarded([&] { return give(network, config_with_network().network); });
}
gaspi_return_t pgaspi_build_infrastructure(gaspi_number_t* topology) {
  return give(topology, current_config().build_infrastructure);
}
gaspi_return_t pgaspi_queue_max(gaspi_number_t* count) { return give(count, max_queues); }
gaspi_return_t pgaspi_transfer_size_min(gaspi_size_t* size) { return give(size, 0); }
gaspi_return_t pgaspi_passive_transfer_size_min(gaspi_size_t* size) { return give(size, 1); }
gaspi_return_t pgaspi_atomic_max(gaspi_atomic_value_t* value) { return give(value, ULONG_MAX); }
gaspi_return_t pgaspi_version(float* version) { return give(version, 1.6F); }

}  // extern "C"
}  // namespace keel::gaspi
