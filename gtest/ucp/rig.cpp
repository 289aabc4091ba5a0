// Implements the client's view of UCP.
#include "ucp/rig.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace keel::ucp_test {
namespace {

/// Only a wait that would never end takes this long.
constexpr std::chrono::seconds hang_limit{60};

struct Call {
  Outcome outcome;
  bool is_on_own_thread;
  bool has_user_data;
};

std::mutex calls_mutex;
std::map<void*, std::vector<Call>> recorded_calls;
char user_data_mark;
thread_local bool is_own_thread = false;
thread_local std::vector<ucp_worker_h> driven;

void record(void* request, const Outcome& outcome, const void* user_data = &user_data_mark) {
  const std::scoped_lock lock(calls_mutex);
  recorded_calls[request].push_back({outcome, is_own_thread, user_data == &user_data_mark});
}

bool was_called(void* request) {
  const std::scoped_lock lock(calls_mutex);
  return recorded_calls.contains(request);
}

std::vector<Call> take_calls(void* request) {
  const std::scoped_lock lock(calls_mutex);
  auto node = recorded_calls.extract(request);
  return node ? node.mapped() : std::vector<Call>{};
}

/// A receive that failed need not have any information.
Outcome tag_outcome(ucs_status_t status, const ucp_tag_recv_info_t* info) {
  return status == UCS_OK ? Outcome{status, info->length, info->sender_tag} : Outcome{status, {}};
}

}  // namespace

std::string name_of(ucs_status_t status) {
  static const std::map<ucs_status_t, const char*> names{
      {UCS_OK, "OK"},
      {UCS_INPROGRESS, "INPROGRESS"},
      {UCS_ERR_NO_RESOURCE, "NO_RESOURCE"},
      {UCS_ERR_IO_ERROR, "IO_ERROR"},
      {UCS_ERR_INVALID_PARAM, "INVALID_PARAM"},
      {UCS_ERR_UNREACHABLE, "UNREACHABLE"},
      {UCS_ERR_INVALID_ADDR, "INVALID_ADDR"},
      {UCS_ERR_MESSAGE_TRUNCATED, "MESSAGE_TRUNCATED"},
      {UCS_ERR_BUSY, "BUSY"},
      {UCS_ERR_CANCELED, "CANCELED"},
      {UCS_ERR_UNSUPPORTED, "UNSUPPORTED"},
      {UCS_ERR_REJECTED, "REJECTED"},
      {UCS_ERR_NOT_CONNECTED, "NOT_CONNECTED"},
      {UCS_ERR_CONNECTION_RESET, "CONNECTION_RESET"},
      {UCS_ERR_ENDPOINT_TIMEOUT, "ENDPOINT_TIMEOUT"}};
  const auto found = names.find(status);
  return found != names.end() ? found->second : "status " + std::to_string(status);
}

void require(ucs_status_t status, const char* call) {
  if (status != UCS_OK) throw std::runtime_error(std::string(call) + " gave " + name_of(status));
}

Bytes pattern(std::size_t size, std::size_t seed) {
  // The period is prime, so a piece at a wrong offset shows.
  constexpr std::size_t period = 4093;
  Bytes bytes(size);
  std::uint8_t* data = bytes.data();
  for (std::size_t i = 0; i < std::min(size, period); ++i) {
    data[i] = static_cast<std::uint8_t>((i + 1 + seed * period) * 0x9e3779b97f4a7c15 >> 56);
  }
  for (std::size_t i = period; i < size; i += period) {
    std::memcpy(data + i, data, std::min(period, size - i));
  }
  return bytes;
}

std::string digest(const void* data, std::size_t size) {
  const std::size_t sum = std::hash<std::string_view>{}({static_cast<const char*>(data), size});
  return std::to_string(size) + "#" + std::to_string(sum % 1'000'000'007);
}

std::string digest(const Bytes& bytes) { return digest(bytes.data(), bytes.size()); }

std::string printed(const std::function<void(FILE*)>& print) {
  char* text = nullptr;
  std::size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  print(stream);
  std::fclose(stream);
  std::string result(text, size);
  std::free(text);
  return result;
}

void progress() {
  for (ucp_worker_h worker : driven) ucp_worker_progress(worker);
}

void progress_until(const std::function<bool()>& is_done) {
  const auto limit = std::chrono::steady_clock::now() + hang_limit;
  for (unsigned round = 1; !is_done(); ++round) {
    progress();
    if (round % 256 != 0) continue;
    if (std::chrono::steady_clock::now() > limit) throw std::runtime_error("a wait never ended");
    std::this_thread::yield();
  }
}

void progress_a_while() {
  for (int round = 0; round < 500; ++round) progress();
}

void on_sent(void* request, ucs_status_t status) { record(request, {status, {}}); }

void on_tag(void* request, ucs_status_t status, ucp_tag_recv_info_t* info) {
  record(request, tag_outcome(status, info));
}

void on_stream(void* request, ucs_status_t status, std::size_t length) {
  record(request, {status, length});
}

std::size_t take_callbacks(void* request) { return take_calls(request).size(); }

Param Param::send() {
  Param result;
  result.param_.user_data = &user_data_mark;
  result.param_.cb.send = [](void* request, ucs_status_t status, void* user_data) {
    record(request, {status, {}}, user_data);
  };
  return result.attribute(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
}

Param Param::tag() {
  Param result = send();
  result.param_.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t* info,
                             void* user_data) {
    record(request, tag_outcome(status, info), user_data);
  };
  return result;
}

Param Param::data() {
  Param result = send();
  result.param_.cb.recv_stream = [](void* request, ucs_status_t status, std::size_t length,
                                    void* user_data) {
    record(request, {status, length}, user_data);
  };
  return result;
}

Param& Param::attribute(std::uint32_t attribute) {
  param_.op_attr_mask |= attribute;
  return *this;
}

Param& Param::type(ucp_datatype_t datatype) {
  param_.datatype = datatype;
  return attribute(UCP_OP_ATTR_FIELD_DATATYPE);
}

Param& Param::flags(std::uint32_t flags) {
  param_.flags = flags;
  return attribute(UCP_OP_ATTR_FIELD_FLAGS);
}

Param& Param::reply(void* buffer) {
  param_.reply_buffer = buffer;
  return attribute(UCP_OP_ATTR_FIELD_REPLY_BUFFER);
}

Param& Param::request(void* request) {
  param_.request = request;
  return attribute(UCP_OP_ATTR_FIELD_REQUEST);
}

Param& Param::info(ucp_tag_recv_info_t* info) {
  param_.recv_info.tag_info = info;
  return attribute(UCP_OP_ATTR_FIELD_RECV_INFO);
}

Param& Param::length(std::size_t* length) {
  param_.recv_info.length = length;
  return attribute(UCP_OP_ATTR_FIELD_RECV_INFO);
}

Param& Param::memory(ucp_mem_h memory) {
  param_.memh = memory;
  return attribute(UCP_OP_ATTR_FIELD_MEMH);
}

Request::Request(ucs_status_ptr_t result, Callback callback)
    : result_(result), callback_(callback) {
  if (callback == Callback::after_the_call && handle() != nullptr && was_called(result)) {
    throw std::runtime_error("a send ran its callback inside the call");
  }
}

bool Request::is_done() const {
  if (handle() == nullptr) return true;
  // Another thread may still be between the two.
  return (callback_ == Callback::none || was_called(result_)) &&
         ucp_request_check_status(result_) != UCS_INPROGRESS;
}

Outcome Request::wait() {
  if (handle() == nullptr) return {UCS_PTR_STATUS(result_), {}};
  progress_until([&] { return is_done(); });
  const ucs_status_t status = ucp_request_check_status(result_);
  const std::vector<Call> seen = take_calls(result_);
  ucp_request_free(std::exchange(result_, UCS_STATUS_PTR(status)));
  if (callback_ == Callback::none) return {status, {}};
  if (seen.size() != 1) throw std::runtime_error("a request had several callbacks");
  if (seen[0].outcome.status != status) throw std::runtime_error("a callback had another status");
  if (!seen[0].has_user_data) throw std::runtime_error("a callback lost its user data");
  if (!seen[0].is_on_own_thread) throw std::runtime_error("a callback ran on a library's thread");
  return seen[0].outcome;
}

Request sending(ucs_status_ptr_t result) {
  return Request(result, Request::Callback::after_the_call);
}

ucs_status_t finish(ucs_status_ptr_t result, Request::Callback callback) {
  return Request(result, callback).wait().status;
}

ucp_params_t context_params(std::uint64_t more_features) {
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = more_features | UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                    UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
  return params;
}

Context::Context(const ucp_params_t& params, ucp_config_t* config) {
  require(ucp_init(&params, config, &handle_), "ucp_init");
}

Worker::Worker(ucp_context_h context, const ucp_worker_params_t& params) {
  require(ucp_worker_create(context, &params, &handle_), "ucp_worker_create");
  is_own_thread = true;
  driven.push_back(handle_);
}

Worker::~Worker() {
  std::erase(driven, handle_);
  ucp_worker_destroy(handle_);
}

Bytes Worker::address() const {
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  require(ucp_worker_get_address(handle_, &address, &size), "ucp_worker_get_address");
  const auto* first = reinterpret_cast<const std::uint8_t*>(address);
  Bytes copy(first, first + size);
  ucp_worker_release_address(handle_, address);
  return copy;
}

Paused::Paused(ucp_worker_h worker) : worker_(worker) { std::erase(driven, worker); }
Paused::~Paused() { driven.push_back(worker_); }

std::jthread start_thread(ucp_worker_h worker, std::function<void()> body) {
  return std::jthread([worker, body = std::move(body)] {
    is_own_thread = true;
    if (worker != nullptr) driven.push_back(worker);
    body();
  });
}

void while_serving(ucp_worker_h worker, const std::function<void()>& body) {
  const Paused paused(worker);
  const std::jthread server([worker](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (ucp_worker_progress(worker) == 0) std::this_thread::yield();
    }
  });
  body();
}

ucp_ep_params_t to_address(const Bytes& address) {
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = reinterpret_cast<const ucp_address_t*>(address.data());
  return params;
}

ucp_ep_params_t to_listener(const sockaddr_in& address) {
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
  params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  params.sockaddr = {reinterpret_cast<const sockaddr*>(&address), sizeof address};
  return params;
}

ucp_ep_params_t to_client(ucp_conn_request_h request) {
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
  params.conn_request = request;
  return params;
}

Endpoint::Endpoint(ucp_worker_h worker, ucp_ep_params_t params, Errors errors) {
  if (errors == Errors::handled) {
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.arg = this;
    params.err_handler.cb = [](void* arg, ucp_ep_h endpoint, ucs_status_t status) {
      auto& self = *static_cast<Endpoint*>(arg);
      // No failure has the status OK, so a wrong call shows.
      self.errors_.push_back(is_own_thread && endpoint == self.handle_ ? status : UCS_OK);
    };
    last_close_flags_ = UCP_EP_CLOSE_FLAG_FORCE;
  }
  require(ucp_ep_create(worker, &params, &handle_), "ucp_ep_create");
}

Endpoint::Endpoint(ucp_worker_h worker, const Worker& peer, Errors errors)
    : Endpoint(worker, to_address(peer.address()), errors) {}

Endpoint::~Endpoint() {
  // After a failure, requests may point into frames that are gone, so nothing may be progressed.
  if (handle_ != nullptr && std::uncaught_exceptions() == 0) close(last_close_flags_);
}

ucs_status_t Endpoint::close(std::uint32_t flags) {
  const ucs_status_t status = finish(ucp_ep_close_nbx(handle_, Param::send().flags(flags)));
  handle_ = nullptr;
  return status;
}

ucp_ep_h Endpoint::release() { return std::exchange(handle_, nullptr); }

ucs_status_t Endpoint::await_error() {
  progress_until([&] { return !errors_.empty(); });
  return errors_.front();
}

sockaddr_in loopback(std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

Listener::Listener(ucp_worker_h worker) {
  const sockaddr_in address = loopback(0);
  ucp_listener_params_t params{};
  params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  params.sockaddr = {reinterpret_cast<const sockaddr*>(&address), sizeof address};
  params.conn_handler.arg = this;
  params.conn_handler.cb = [](ucp_conn_request_h request, void* arg) {
    if (is_own_thread) static_cast<Listener*>(arg)->requests_.push_back(request);
  };
  require(ucp_listener_create(worker, &params, &handle_), "ucp_listener_create");
}

ucp_conn_request_h Listener::await_request() {
  progress_until([&] { return has_request(); });
  ucp_conn_request_h request = requests_.front();
  requests_.erase(requests_.begin());
  return request;
}

sockaddr_in address_of(ucp_listener_h listener) {
  ucp_listener_attr_t attr{};
  attr.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
  require(ucp_listener_query(listener, &attr), "ucp_listener_query");
  sockaddr_in address{};
  std::memcpy(&address, &attr.sockaddr, sizeof address);
  return address;
}

ucp_mem_map_params_t map_params(void* address, std::size_t length, unsigned flags) {
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS;
  params.address = address;
  params.length = length;
  params.flags = flags;
  return params;
}

Memory::Memory(ucp_context_h context, const ucp_mem_map_params_t& params) : context_(context) {
  require(ucp_mem_map(context, &params, &handle_), "ucp_mem_map");
}

Memory::Memory(ucp_context_h context, std::size_t length)
    : Memory(context, map_params(nullptr, length, UCP_MEM_MAP_ALLOCATE)) {
  std::memset(data(), 0, length);
}

ucp_mem_attr_t Memory::query() const {
  ucp_mem_attr_t attr{};
  attr.field_mask =
      UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE;
  require(ucp_mem_query(handle_, &attr), "ucp_mem_query");
  return attr;
}

Bytes Memory::key() const {
  void* packed = nullptr;
  std::size_t size = 0;
  require(ucp_rkey_pack(context_, handle_, &packed, &size), "ucp_rkey_pack");
  const auto* first = static_cast<const std::uint8_t*>(packed);
  Bytes copy(first, first + size);
  ucp_rkey_buffer_release(packed);
  return copy;
}

Key::Key(ucp_ep_h endpoint, const Bytes& packed) {
  require(ucp_ep_rkey_unpack(endpoint, packed.data(), &handle_), "ucp_ep_rkey_unpack");
}

Request send_tag(ucp_ep_h endpoint, const Bytes& bytes, ucp_tag_t tag) {
  return sending(ucp_tag_send_nbx(endpoint, bytes.data(), bytes.size(), tag, Param::send()));
}

Request receive_tag(ucp_worker_h worker, Bytes& bytes, ucp_tag_t tag, ucp_tag_t mask) {
  return Request(ucp_tag_recv_nbx(worker, bytes.data(), bytes.size(), tag, mask,
                                  Param::tag().attribute(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
}

ucp_tag_recv_info_t await_tag(ucp_worker_h worker, ucp_tag_t tag) {
  ucp_tag_recv_info_t info{};
  progress_until([&] { return ucp_tag_probe_nb(worker, tag, whole_tag, 0, &info) != nullptr; });
  return info;
}

bool delivers(ucp_ep_h endpoint, ucp_worker_h receiver, std::size_t size) {
  constexpr ucp_tag_t tag = 0xde11;
  const Bytes sent = pattern(size);
  Bytes got(size);
  Request receive = receive_tag(receiver, got, tag);
  require(send_tag(endpoint, sent, tag).wait().status, "a send");
  return receive.wait().status == UCS_OK && got == sent;
}

}  // namespace keel::ucp_test
