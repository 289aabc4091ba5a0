// The receiving side of an endpoint's stream. UCX gives a receive only whole elements, which may
// take two of Keel's receives. So only the oldest receive is with Keel at any time.
#pragma once

#include <list>
#include <optional>

#include "ucp/request.hpp"

namespace keel::ucp {

class UcpEndpoint;

/// It is in its worker's list while bytes may be waiting.
class StreamReader : public ListHook, NonMovable {
 public:
  explicit StreamReader(UcpEndpoint& endpoint) noexcept : endpoint_(endpoint) {}

  [[nodiscard]] UcpEndpoint& endpoint() const noexcept { return endpoint_; }
  [[nodiscard]] bool has_receives() const noexcept { return !receives_.empty(); }

  StatusPointer receive(void* buffer, std::size_t count, std::size_t* length,
                        const RequestParams& params);
  /// Some waiting bytes, in a buffer that the caller must release. Null if there are none. As in
  /// UCX, they are never of two sends.
  StatusPointer receive_data(std::size_t& length);
  /// Bytes may have begun to wait.
  void on_readable() noexcept;
  /// Whether bytes have come that no earlier call has reported. With none waiting, it leaves its
  /// list.
  [[nodiscard]] bool poll() noexcept;
  /// Ends the receives with `canceled`, in the next `progress`, and drops what waits.
  void close() noexcept;

 private:
  struct Receive {
    UcpRequest* request;
    Payload<std::byte> payload;
    std::size_t element_bytes;  // that it takes whole
    bool waits_for_all;
  };

  [[nodiscard]] std::size_t waiting_bytes() const noexcept;
  void note_received(std::size_t size_bytes) noexcept;
  [[nodiscard]] std::optional<Code> advance(Receive& receive, std::optional<Completion> outcome);
  /// Takes the oldest receive, which has ended, off the queue.
  UcpRequest& pop() noexcept;
  void await(UcpRequest& request, Request posted) noexcept;
  void on_complete(const Completion& outcome);

  UcpEndpoint& endpoint_;
  std::list<Receive> receives_;
  std::list<Receive> spare_;        // one at most, so that a steady flow allocates nothing
  std::size_t reported_bytes_ = 0;  // of those that wait
};

/// Bytes have begun to wait in that stream.
void on_stream(UcpWorker& worker, Endpoint connection, StreamNumber number) noexcept;

}  // namespace keel::ucp
