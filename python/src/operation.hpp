// The Python objects for an operation and for an endpoint.
#pragma once

#include "native_worker.hpp"

namespace keel::python {

class Operation {
 public:
  Operation(std::shared_ptr<NativeWorker> its_worker,
            std::unique_ptr<OperationState> own_state) noexcept
      : native(std::move(its_worker)), state(std::move(own_state)) {}
  Operation(Operation&&) noexcept = default;
  Operation& operator=(Operation&&) = delete;
  ~Operation() {
    if (state) native->drop(std::move(state));
  }

  std::shared_ptr<NativeWorker> native;
  std::unique_ptr<OperationState> state;
};

/// Posts what `call` returns for the worker. The operation holds all the memory that this names.
template <class Call>
[[nodiscard]] Operation post(const std::shared_ptr<NativeWorker>& native,
                             std::unique_ptr<OperationState> state, Call call) {
  state->request = call(native->worker(), *state);
  native->start(*state);
  return {native, std::move(state)};
}

/// An endpoint, or with `Endpoint::none` any of them.
struct EndpointRef {
  [[nodiscard]] Target target() const noexcept {
    return endpoint == Endpoint::none ? Target() : Target(endpoint);
  }
  [[nodiscard]] std::unique_ptr<OperationState> state(const char* kind) const {
    return native->make_state(kind, endpoint);
  }

  std::shared_ptr<NativeWorker> native;
  Endpoint endpoint = Endpoint::none;
  std::shared_ptr<const void> holder{};
};

/// Python's `Envelope`.
struct PyEnvelope {
  nb::object owner;  // the Python worker, which makes the object for the source
  std::shared_ptr<NativeWorker> native;
  Envelope message{};
};

[[nodiscard]] inline ConstBytes bytes_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}
[[nodiscard]] inline nb::bytes to_python(ConstBytes bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}
/// Keel's texts may quote any bytes that a peer has sent.
[[nodiscard]] nb::str to_text(std::string_view text);

using SettingsByName = std::map<std::string, std::string>;
[[nodiscard]] inline Settings to_settings(const SettingsByName& by_name) {
  Settings settings;
  for (const auto& [name, value] : by_name) settings.push_back({name, value});
  return settings;
}

void bind_operations(nb::module_& module);
void bind_endpoint(nb::class_<EndpointRef>& ref);
void bind_memory(nb::module_& module, nb::class_<NativeWorker>& native,
                 nb::class_<EndpointRef>& ref);
void bind_queues(nb::module_& module, nb::class_<NativeWorker>& native);
void bind_world(nb::module_& module);

}  // namespace keel::python
