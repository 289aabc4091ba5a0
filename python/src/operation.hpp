// The Python objects for a job and for an endpoint.
#pragma once

#include "host.hpp"

namespace keel::python {

class Operation {
 public:
  Operation(std::shared_ptr<Host> its_host, std::unique_ptr<Job> own_job) noexcept
      : host(std::move(its_host)), job(std::move(own_job)) {}
  Operation(Operation&&) noexcept = default;
  Operation& operator=(Operation&&) = delete;
  ~Operation() {
    if (job) host->drop(std::move(job));
  }

  std::shared_ptr<Host> host;
  std::unique_ptr<Job> job;
};

/// Posts what `call` returns for the worker. The job holds all the memory that this names.
template <class Call>
[[nodiscard]] Operation post(const std::shared_ptr<Host>& host, std::unique_ptr<Job> job,
                             Call call) {
  job->request = call(host->worker(), *job);
  host->start(*job);
  return {host, std::move(job)};
}

/// An endpoint, or with `Endpoint::none` any of them.
struct Link {
  [[nodiscard]] Target target() const noexcept {
    return endpoint == Endpoint::none ? Target() : Target(endpoint);
  }
  [[nodiscard]] std::unique_ptr<Job> job(const char* kind) const {
    return host->make_job(kind, endpoint);
  }

  std::shared_ptr<Host> host;
  Endpoint endpoint = Endpoint::none;
  std::shared_ptr<const void> holder{};
};

/// Python's `Envelope`.
struct Received {
  nb::object owner;  // the Python worker, which makes the object for the source
  std::shared_ptr<Host> host;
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
void bind_links(nb::class_<Link>& link);
void bind_memory(nb::module_& module, nb::class_<Host>& host, nb::class_<Link>& link);
void bind_queues(nb::module_& module, nb::class_<Host>& host);
void bind_world(nb::module_& module);

}  // namespace keel::python
