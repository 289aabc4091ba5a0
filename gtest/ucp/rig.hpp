// A client's view of UCP: handles that release themselves, and requests that check their callbacks.
// It uses UCX's headers and nothing of Keel's, so it runs on either library.
#pragma once

#include <netinet/in.h>
#include <ucp/api/ucp.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace keel::ucp_test {

using Bytes = std::vector<std::uint8_t>;

inline constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};
inline constexpr ucp_datatype_t byte_type = ucp_dt_make_contig(1);
/// Above every eager limit, and above what a ring or a socket takes at once.
inline constexpr std::size_t large = 3'000'000;

[[nodiscard]] std::string name_of(ucs_status_t status);
/// Throws unless `status` is UCS_OK.
void require(ucs_status_t status, const char* call);
[[nodiscard]] Bytes pattern(std::size_t size, std::size_t seed = 0);
/// The length and a checksum.
[[nodiscard]] std::string digest(const void* data, std::size_t size);
[[nodiscard]] std::string digest(const Bytes& bytes);
/// What `print` writes to its stream.
[[nodiscard]] std::string printed(const std::function<void(FILE*)>& print);

/// Progresses each worker of this thread once.
void progress();
/// Progresses them until `is_done` holds. Throws if it never does.
void progress_until(const std::function<bool()>& is_done);
/// Gives something that must not happen the chance to.
void progress_a_while();

/// The callbacks of every kind of request. Each records its call for `Request`.
void on_sent(void* request, ucs_status_t status);
void on_tag(void* request, ucs_status_t status, ucp_tag_recv_info_t* info);
void on_stream(void* request, ucs_status_t status, std::size_t length);
/// Takes the record of a request's callbacks, and returns their number.
std::size_t take_callbacks(void* request);

/// The parameters of an `_nbx` call.
class Param {
 public:
  static Param send();
  static Param tag();
  /// For a stream or the data of an active message.
  static Param data();

  Param& type(ucp_datatype_t datatype);
  Param& flags(std::uint32_t flags);
  Param& attribute(std::uint32_t attribute);
  Param& reply(void* buffer);
  Param& request(void* request);
  Param& info(ucp_tag_recv_info_t* info);
  Param& length(std::size_t* length);
  Param& memory(ucp_mem_h memory);
  operator const ucp_request_param_t*() const { return &param_; }

 private:
  ucp_request_param_t param_{};
};

struct Outcome {
  ucs_status_t status = UCS_OK;
  /// What the callback was told. An operation that completed at once has none.
  std::optional<std::size_t> length;
  ucp_tag_t tag = 0;
};

/// What a call returned: a status, or a request that this object frees once it has completed.
class Request {
 public:
  enum class Callback { any_time, after_the_call, none };

  explicit Request(ucs_status_ptr_t result, Callback callback = Callback::any_time);

  [[nodiscard]] void* handle() const { return UCS_PTR_IS_PTR(result_) ? result_ : nullptr; }
  [[nodiscard]] bool is_done() const;
  /// Throws unless a request had one callback, with its status, on a thread of the program's.
  Outcome wait();

 private:
  ucs_status_ptr_t result_;
  Callback callback_;
};

/// A send's request, whose callback must not have run inside the call.
[[nodiscard]] Request sending(ucs_status_ptr_t result);
/// Waits, and returns the status.
ucs_status_t finish(ucs_status_ptr_t result,
                    Request::Callback callback = Request::Callback::any_time);

/// Every feature that works on host memory, except wake-up.
[[nodiscard]] ucp_params_t context_params(std::uint64_t more_features = 0);

class Context {
 public:
  explicit Context(const ucp_params_t& params = context_params(), ucp_config_t* config = nullptr);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { ucp_cleanup(handle_); }
  operator ucp_context_h() const { return handle_; }

 private:
  ucp_context_h handle_ = nullptr;
};

/// A worker, which `progress` on the thread that made it drives.
class Worker {
 public:
  explicit Worker(ucp_context_h context, const ucp_worker_params_t& params = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();
  operator ucp_worker_h() const { return handle_; }

  [[nodiscard]] Bytes address() const;

 private:
  ucp_worker_h handle_ = nullptr;
};

/// While it lives, `progress` on this thread leaves a worker out.
class Paused {
 public:
  explicit Paused(ucp_worker_h worker);
  Paused(const Paused&) = delete;
  Paused& operator=(const Paused&) = delete;
  ~Paused();

 private:
  ucp_worker_h worker_;
};

/// A thread whose `progress` drives `worker`, which may be null. It joins when it is destroyed.
[[nodiscard]] std::jthread start_thread(ucp_worker_h worker, std::function<void()> body);
/// Runs `body` while another thread progresses `worker`, as the blocking calls need.
void while_serving(ucp_worker_h worker, const std::function<void()>& body);

[[nodiscard]] ucp_ep_params_t to_address(const Bytes& address);
[[nodiscard]] ucp_ep_params_t to_listener(const sockaddr_in& address);
[[nodiscard]] ucp_ep_params_t to_client(ucp_conn_request_h request);

class Endpoint {
 public:
  enum class Errors { ignored, handled };

  Endpoint(ucp_worker_h worker, ucp_ep_params_t params, Errors errors = Errors::ignored);
  Endpoint(ucp_worker_h worker, const Worker& peer, Errors errors = Errors::ignored);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();
  operator ucp_ep_h() const { return handle_; }

  ucs_status_t close(std::uint32_t flags = 0);
  /// Leaves the closing to the caller.
  ucp_ep_h release();
  /// The status of each call of the error handler.
  [[nodiscard]] const std::vector<ucs_status_t>& errors() const { return errors_; }
  ucs_status_t await_error();

 private:
  ucp_ep_h handle_ = nullptr;
  std::uint32_t last_close_flags_ = 0;
  std::vector<ucs_status_t> errors_;
};

[[nodiscard]] sockaddr_in loopback(std::uint16_t port);

/// Listens on a free port of loopback, and keeps the connection requests.
class Listener {
 public:
  explicit Listener(ucp_worker_h worker);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { ucp_listener_destroy(handle_); }
  operator ucp_listener_h() const { return handle_; }

  [[nodiscard]] bool has_request() const { return !requests_.empty(); }
  ucp_conn_request_h await_request();

 private:
  ucp_listener_h handle_ = nullptr;
  std::vector<ucp_conn_request_h> requests_;
};

[[nodiscard]] sockaddr_in address_of(ucp_listener_h listener);
[[nodiscard]] ucp_mem_map_params_t map_params(void* address, std::size_t length, unsigned flags);

class Memory {
 public:
  Memory(ucp_context_h context, const ucp_mem_map_params_t& params);
  /// Allocates `length` bytes, and clears them.
  Memory(ucp_context_h context, std::size_t length);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { ucp_mem_unmap(context_, handle_); }
  operator ucp_mem_h() const { return handle_; }

  [[nodiscard]] ucp_mem_attr_t query() const;
  [[nodiscard]] std::uint8_t* data() const { return static_cast<std::uint8_t*>(query().address); }
  [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uint64_t>(data()); }
  [[nodiscard]] Bytes key() const;

 private:
  ucp_context_h context_;
  ucp_mem_h handle_ = nullptr;
};

class Key {
 public:
  Key(ucp_ep_h endpoint, const Bytes& packed);
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;
  ~Key() { ucp_rkey_destroy(handle_); }
  operator ucp_rkey_h() const { return handle_; }

 private:
  ucp_rkey_h handle_ = nullptr;
};

/// Two workers with a context each, and an endpoint from `a` to `b`.
struct Pair {
  explicit Pair(const ucp_params_t& context = context_params(),
                const ucp_worker_params_t& worker = {})
      : context_a(context), context_b(context), a(context_a, worker), b(context_b, worker) {}

  Context context_a;
  Context context_b;
  Worker a;
  Worker b;
  Endpoint ab{a, b};
};

[[nodiscard]] Request send_tag(ucp_ep_h endpoint, const Bytes& bytes, ucp_tag_t tag);
[[nodiscard]] Request receive_tag(ucp_worker_h worker, Bytes& bytes, ucp_tag_t tag,
                                  ucp_tag_t mask = whole_tag);
/// Waits until a message with this tag is in the unexpected queue.
ucp_tag_recv_info_t await_tag(ucp_worker_h worker, ucp_tag_t tag);
/// Sends one message, and returns whether `receiver` got the same bytes.
[[nodiscard]] bool delivers(ucp_ep_h endpoint, ucp_worker_h receiver, std::size_t size = 100);

}  // namespace keel::ucp_test
