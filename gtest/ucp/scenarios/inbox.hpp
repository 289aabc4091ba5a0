// A handler of active messages that keeps what it is given.
#pragma once

#include <deque>

#include "ucp/scenarios/scenario.hpp"

namespace keel::ucp_test {

struct Arrival {
  Bytes header;
  Bytes payload;  ///< A copy, unless the message is a rendezvous.
  void* data;
  std::size_t length;
  ucp_am_recv_param_t param;

  [[nodiscard]] bool is_rendezvous() const { return has(UCP_AM_RECV_ATTR_FLAG_RNDV); }
  [[nodiscard]] bool has(std::uint64_t flag) const { return (param.recv_attr & flag) != 0; }
};

class Inbox {
 public:
  static constexpr unsigned id = 9;
  using Answer = std::function<ucs_status_t(const Arrival&)>;

  static ucs_status_t keep_rendezvous(const Arrival& arrival) {
    return arrival.is_rendezvous() ? UCS_INPROGRESS : UCS_OK;
  }
  static ucs_status_t keep_all(const Arrival& /*arrival*/) { return UCS_INPROGRESS; }

  explicit Inbox(ucp_worker_h worker, Answer answer = keep_rendezvous, std::uint32_t flags = 0)
      : answer_(std::move(answer)) {
    ucp_am_handler_param_t param{};
    param.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                       UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    param.id = id;
    param.flags = flags | UCP_AM_FLAG_WHOLE_MSG;
    param.cb = handle;
    param.arg = this;
    require(ucp_worker_set_am_recv_handler(worker, &param), "ucp_worker_set_am_recv_handler");
  }
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;

  Arrival take() {
    progress_until([&] { return !arrivals_.empty(); });
    Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    return arrival;
  }

 private:
  static Bytes copy(const void* data, std::size_t size) {
    const auto* first = static_cast<const std::uint8_t*>(data);
    return {first, first + size};
  }

  static ucs_status_t handle(void* arg, const void* header, std::size_t header_length, void* data,
                             std::size_t length, const ucp_am_recv_param_t* param) {
    auto& self = *static_cast<Inbox*>(arg);
    Arrival& arrival =
        self.arrivals_.emplace_back(Arrival{copy(header, header_length), {}, data, length, *param});
    if (!arrival.is_rendezvous()) arrival.payload = copy(data, length);
    return self.answer_(arrival);
  }

  Answer answer_;
  std::deque<Arrival> arrivals_;
};

[[nodiscard]] inline Request send_am(ucp_ep_h endpoint, const Bytes& header, const Bytes& payload,
                                     std::uint32_t flags) {
  return sending(ucp_am_send_nbx(endpoint, Inbox::id, header.data(), header.size(), payload.data(),
                                 payload.size(), Param::send().flags(flags)));
}

/// Receives the data of a message that its handler has kept.
[[nodiscard]] inline Outcome fetch(ucp_worker_h worker, const Arrival& arrival, void* buffer,
                                   std::size_t count, ucp_datatype_t type = byte_type) {
  std::size_t length = 0;
  Outcome outcome = Request(ucp_am_recv_data_nbx(worker, arrival.data, buffer, count,
                                                 Param::data().type(type).length(&length)))
                        .wait();
  outcome.length = outcome.length.value_or(length);
  return outcome;
}

}  // namespace keel::ucp_test
