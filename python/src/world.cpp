// A simulated world. Its tasks, actions and rules are the only callbacks that run Python code.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "keel/sim.hpp"
#include "operation.hpp"

namespace keel::python {
namespace {

template <class Enum, std::size_t count>
Enum named(const std::array<std::string_view, count>& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw nb::value_error(("a rule knows no '" + std::string(name) + "'").c_str());
  return static_cast<Enum>(found - names.begin());
}

class SimulatedWorld : NonMovable {
 public:
  SimulatedWorld(std::uint64_t seed, const SettingsByName& settings)
      : world_(
            std::make_unique<sim::World>(seed, sim::Options{.settings = to_settings(settings)})) {}
  ~SimulatedWorld() {
    if (fork_count() != forks_) (void)world_.release();
    close();
  }

  sim::World& world() {
    if (!world_ || fork_count() != forks_)
      throw Exception({Status::aborted, "the world has been closed, or is the parent process's"});
    access_->check();
    return *world_;
  }
  Worker& worker_of(const NativeWorker& native) {
    (void)world();
    const auto found =
        std::ranges::find(workers_, &native, [](const Entry& each) { return each.native.get(); });
    if (found == workers_.end() || found->worker == nullptr)
      throw nb::value_error("that is no worker of this world, or it has been restarted");
    return *found->worker;
  }

  std::shared_ptr<NativeWorker> add(Worker& worker) {
    return workers_.emplace_back(Entry{make_native_worker(worker, access_), &worker}).native;
  }
  // It may unwind tasks, which need the GIL.
  void run(const std::function<void(sim::World&)>& call) {
    access_->run([&call, &usable = world()] { call(usable); });
  }
  std::shared_ptr<NativeWorker> restart(NativeWorker& native) {
    Worker& worker = worker_of(native);
    native.abandon();
    for (Entry& each : workers_) {
      if (each.worker == &worker) each.worker = nullptr;
    }
    run([&](sim::World& usable) { usable.restart(worker); });
    return add(worker);
  }

  // The world may destroy a callback on any of its threads, without the GIL.
  std::function<void()> callback(nb::callable function) {
    const std::shared_ptr<nb::callable> held(
        new nb::callable(std::move(function)),
        [](const nb::callable* unused) { with_gil([unused] { delete unused; }); });
    return [this, held] {
      has_called_back_ = true;
      access_->call_back([&] { (*held)(); });
    };
  }

  // With no condition, it runs until an event loop may have work: an operation has ended, or a
  // callback has run.
  bool run_until(const std::optional<nb::callable>& condition, std::optional<double> limit) {
    const Duration time = to_duration(limit);
    bool holds = false;
    has_called_back_ = false;
    const auto ask = [&] {
      if (!condition)
        return has_called_back_ || std::ranges::any_of(workers_, [](Entry& each) {
                 return each.native->has_finished();
               });
      access_->call_back([&] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        holds = static_cast<bool>(nb::bool_((*condition)()));
      });
      return holds;
    };
    run([&](sim::World& usable) { holds = usable.run_until(ask, time); });
    return holds;
  }

  void close() {
    if (!world_ || fork_count() != forks_) return;
    if (access_->is_running()) throw std::runtime_error("a world cannot be closed while it runs");
    for (const Entry& each : workers_) each.native->abandon();
    access_->run([ended = world_.release()] { delete ended; });
    for (const Entry& each : std::exchange(workers_, {})) each.native->forget_worker();
  }

 private:
  struct Entry {
    std::shared_ptr<NativeWorker> native;
    Worker* worker;  // null once another has taken its place
  };

  std::shared_ptr<WorldAccess> access_ = std::make_shared<WorldAccess>();
  std::unique_ptr<sim::World> world_;
  std::vector<Entry> workers_;
  bool has_called_back_ = false;
  unsigned forks_ = fork_count();
};

void add_rule(SimulatedWorld& self, const NativeWorker& native, std::string_view when,
              std::string packet, std::size_t nth, std::string_view fault, double duration,
              std::optional<nb::callable> then) {
  constexpr auto whens = std::to_array<std::string_view>(
      {"before_send", "after_send", "before_receive", "after_receive"});
  constexpr auto faults =
      std::to_array<std::string_view>({"none", "crash", "pause", "reset", "hold", "duplicate"});
  self.world().add_rule(
      self.worker_of(native),
      {named<sim::When>(whens, when), std::move(packet), nth, named<sim::Fault>(faults, fault),
       to_duration(duration), then ? self.callback(std::move(*then)) : nullptr});
}

template <void (sim::World::*act)(Worker&, Worker&)>
void between(SimulatedWorld& self, const NativeWorker& one, const NativeWorker& other) {
  (self.world().*act)(self.worker_of(one), self.worker_of(other));
}

}  // namespace

void bind_world(nb::module_& module) {
  using Self = SimulatedWorld&;
  module.def("packet_kinds", sim::packet_kinds);
  nb::class_<SimulatedWorld>(module, "World")
      .def(nb::init<std::uint64_t, const SettingsByName&>())
      .def("add_worker",
           [](Self self, std::string_view host, const SettingsByName& settings) {
             return self.add(self.world().add_worker(host, to_settings(settings)));
           })
      .def("spawn",
           [](Self self, const NativeWorker& native, nb::callable task) {
             self.world().spawn(self.worker_of(native), self.callback(std::move(task)));
           })
      .def("after",
           [](Self self, double delay, nb::callable action) {
             self.world().after(to_duration(delay), self.callback(std::move(action)));
           })
      .def("add_rule", add_rule, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("crash",
           [](Self self, NativeWorker& native) {
             self.run(
                 [&worker = self.worker_of(native)](sim::World& world) { world.crash(worker); });
           })
      .def("restart", &SimulatedWorld::restart)
      .def("pause",
           [](Self self, const NativeWorker& native, double time) {
             self.world().pause(self.worker_of(native), to_duration(time));
           })
      .def("reset", between<&sim::World::reset>)
      .def("partition", between<&sim::World::partition>)
      .def("heal", between<&sim::World::heal>)
      .def("run",
           [](Self self) {
             bool is_over = false;
             self.run([&](sim::World& world) { is_over = world.run(); });
             return is_over;
           })
      .def("run_for",
           [](Self self, double time) {
             self.run([span = to_duration(time)](sim::World& world) { world.run_for(span); });
           })
      .def("run_until", &SimulatedWorld::run_until, nb::arg().none(), nb::arg().none())
      .def("now", [](Self self) { return to_seconds(self.world().now().time_since_epoch()); })
      .def("random", [](Self self, std::uint64_t bound) { return self.world().random(bound); })
      .def("close", &SimulatedWorld::close);
}

}  // namespace keel::python
