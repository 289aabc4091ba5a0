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

using SharedWorker = const std::shared_ptr<NativeWorker>&;

std::shared_ptr<NativeWorker> create_worker(const SettingsByName& settings,
                                            bool has_progress_thread) {
  check_exit();
  const WorkerOptions options{.thread_safe = true, .progress_thread = has_progress_thread};
  return make_native_worker(
      Context::create(to_settings(settings)).value().create_worker(options).value());
}

EndpointRef held_ref(SharedWorker native, Endpoint endpoint) {
  return {native, endpoint, native->hold(endpoint)};
}

nb::dict to_dict(const std::vector<Counter>& counters) {
  nb::dict values;
  for (const Counter& each : counters) values[to_text(each.name)] = each.value;
  return values;
}

nb::dict counters_of(const EndpointRef& ref) {
  if (ref.endpoint == Endpoint::none) return to_dict(ref.native->worker().counters());
  const Result<EndpointMetrics> own = metrics(ref.native->worker(), ref.target());
  if (!own && own.status() != Status::limit_reached)
    throw Exception({Status::closed, "the endpoint has been closed"});
  return to_dict(own->counters);
}

void bind_worker(nb::class_<NativeWorker>& native) {
  native.def_prop_ro("is_open", &NativeWorker::is_open)
      .def_prop_ro("is_inherited", &NativeWorker::is_inherited)
      .def_prop_ro("is_simulated", &NativeWorker::is_simulated)
      .def("any_source", [](SharedWorker self) { return EndpointRef{self}; })
      .def("address", [](NativeWorker& self) { return to_python(self.worker().address().value()); })
      .def("connect_address",
           [](SharedWorker self, const nb::bytes& address) {
             return held_ref(self, self->worker().connect(bytes_of(address)).value());
           })
      .def("connect_listener",
           [](SharedWorker self, std::string_view host_port, const nb::bytes& key,
              const nb::bytes& greeting) {
             const ConnectOptions options{.key = {key.c_str(), key.size()},
                                          .greeting = bytes_of(greeting)};
             return held_ref(self, self->worker().connect(host_port, options).value());
           })
      .def("endpoints",
           [](SharedWorker self) {
             std::vector<EndpointRef> endpoints;
             const Metrics all = metrics(self->worker()).value();
             for (const EndpointMetrics& each : all.endpoints)
               endpoints.push_back({self, each.endpoint});
             return endpoints;
           })
      .def("set_name",
           [](NativeWorker& self, std::string_view name) {
             check(self.worker().set_name(name), "naming the worker");
           })
      .def("snapshot",
           [](NativeWorker& self) { return to_text(to_string(snapshot(self.worker()).value())); })
      .def("now",
           [](NativeWorker& self) { return to_seconds(self.worker().now().time_since_epoch()); })
      .def("descriptor", [](NativeWorker& self) { return self.worker().descriptor(); })
      .def("drive", &NativeWorker::drive)
      .def("take_finished", &NativeWorker::take_finished)
      .def("repost_receives", &NativeWorker::repost_receives)
      .def("close", &NativeWorker::close);
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // daemon threads and forks leave objects behind at exit
  nb::class_<NativeWorker> native(module, "NativeWorker");
  nb::class_<EndpointRef> ref(module, "EndpointRef");
  bind_views(module);
  bind_operations(module);
  bind_worker(native);
  bind_endpoint(ref);
  bind_memory(module, native, ref);
  bind_queues(module, native);
  bind_world(module);
  ref.def("counters", counters_of);
  module.def("create_worker", create_worker);
  module.def("version", version);
  module.def("note_exit", note_exit);
  module.def("prometheus",
             [](const std::vector<std::shared_ptr<NativeWorker>>& workers, bool has_endpoints) {
               std::vector<Metrics> all;
               all.reserve(workers.size());
               for (SharedWorker each : workers) {
                 if (!each) throw nb::type_error("None is no worker");
                 all.push_back(metrics(each->worker()).value());
                 if (!has_endpoints) all.back().endpoints.clear();
               }
               return to_prometheus(all);
             });
}

}  // namespace
}  // namespace keel::python

// NOLINTNEXTLINE: nanobind's macro
NB_MODULE(_native, module) { keel::python::bind(module); }
