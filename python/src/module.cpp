// The extension module, keel._native. The package's Python code builds the public API on it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "operation.hpp"
#include "view.hpp"

namespace keel::python {
namespace {

using SharedHost = const std::shared_ptr<Host>&;

std::shared_ptr<Host> open_host(const SettingsByName& settings, bool has_progress_thread) {
  check_exit();
  const WorkerOptions options{.thread_safe = true, .progress_thread = has_progress_thread};
  return make_host(Context::create(to_settings(settings)).value().create_worker(options).value());
}

Link held_link(SharedHost host, Endpoint endpoint) {
  return {host, endpoint, host->hold(endpoint)};
}

nb::dict to_dict(const std::vector<Counter>& counters) {
  nb::dict values;
  for (const Counter& each : counters) values[to_text(each.name)] = each.value;
  return values;
}

nb::dict counters_of(const Link& link) {
  if (link.endpoint == Endpoint::none) return to_dict(link.host->worker().counters());
  const Metrics all = metrics(link.host->worker()).value();
  const auto found = std::ranges::find(all.endpoints, link.endpoint, &EndpointMetrics::endpoint);
  if (found == all.endpoints.end())
    throw Exception({Status::closed, "the endpoint has been closed"});
  return to_dict(found->counters);
}

void bind_host(nb::class_<Host>& host) {
  host.def_prop_ro("is_open", &Host::is_open)
      .def_prop_ro("is_inherited", &Host::is_inherited)
      .def_prop_ro("is_simulated", &Host::is_simulated)
      .def("any", [](SharedHost self) { return Link{self}; })
      .def("address", [](Host& self) { return to_python(self.worker().address().value()); })
      .def("connect_address",
           [](SharedHost self, const nb::bytes& address) {
             return held_link(self, self->worker().connect(bytes_of(address)).value());
           })
      .def("connect_listener",
           [](SharedHost self, std::string_view host_port, const nb::bytes& key,
              const nb::bytes& greeting) {
             const ConnectOptions options{.key = {key.c_str(), key.size()},
                                          .greeting = bytes_of(greeting)};
             return held_link(self, self->worker().connect(host_port, options).value());
           })
      .def("links",
           [](SharedHost self) {
             std::vector<Link> links;
             const Metrics all = metrics(self->worker()).value();
             for (const EndpointMetrics& each : all.endpoints)
               links.push_back({self, each.endpoint});
             return links;
           })
      .def("set_name",
           [](Host& self, std::string_view name) {
             check(self.worker().set_name(name), "naming the worker");
           })
      .def("snapshot",
           [](Host& self) { return to_text(to_string(snapshot(self.worker()).value())); })
      .def("now", [](Host& self) { return to_seconds(self.worker().now().time_since_epoch()); })
      .def("descriptor", [](Host& self) { return self.worker().descriptor(); })
      .def("drive", &Host::drive)
      .def("take_finished", &Host::take_finished)
      .def("recall_receives", &Host::recall_receives)
      .def("close", &Host::close);
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // daemon threads and forks leave objects behind at exit
  nb::class_<Host> host(module, "Host");
  nb::class_<Link> link(module, "Link");
  bind_views(module);
  bind_operations(module);
  bind_host(host);
  bind_links(link);
  bind_memory(module, host, link);
  bind_queues(module, host);
  bind_world(module);
  link.def("counters", counters_of);
  module.def("open_host", open_host);
  module.def("version", version);
  module.def("note_exit", note_exit);
  module.def("prometheus", [](const std::vector<std::shared_ptr<Host>>& hosts) {
    std::vector<Metrics> all;
    all.reserve(hosts.size());
    for (SharedHost each : hosts) {
      if (!each) throw nb::type_error("None is no worker");
      all.push_back(metrics(each->worker()).value());
    }
    return to_prometheus(all);
  });
}

}  // namespace
}  // namespace keel::python

// NOLINTNEXTLINE: nanobind's macro
NB_MODULE(_native, module) { keel::python::bind(module); }
