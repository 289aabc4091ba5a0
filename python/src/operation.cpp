// Waiting for an operation, stopping it, and turning its outcome into a value or an exception.
#include "operation.hpp"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "view.hpp"

namespace keel::python {
namespace {

void set_error(Status status, Status cause, std::string_view message) {
  const nb::object error =
      nb::module_::import_("keel._errors")
          .attr("make")(to_text(to_string(status)), to_text(to_string(cause)), to_text(message));
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

std::string explain(Host& host, const Job& job, Status cause) {
  const Envelope& message = job.outcome.message;
  if (cause == Status::timed_out) return "its timeout has passed";
  if (job.storage.has_failed())
    return fmt::format("there is no memory for {} bytes", message.length);
  if (cause == Status::truncated && message.length == 0)
    return "the receiver's buffer is too short";
  if (cause == Status::truncated)
    return fmt::format("the message has {} bytes, which is more than there is room for",
                       message.length);
  if (!host.is_open()) return "the worker has been closed";
  const auto info =
      host.worker().info(job.endpoint != Endpoint::none ? job.endpoint : message.source);
  if (info && info->error.status == cause) return info->error.message;
  if (!info && job.endpoint != Endpoint::none) return "the endpoint has been closed";
  return std::string(to_string(cause));
}

const Job& ended(const Operation& operation) {
  if (operation.job->has_ended()) return *operation.job;
  (void)operation.host->worker();
  throw Exception({Status::pending, "the operation has not ended"});
}

bool is_ok(const Job& job) {
  return job.has_ended() && job.outcome.status == Status::ok && !job.storage.has_failed();
}

void raise_unless_ok(const Operation& operation) {
  const Job& job = ended(operation);
  Host& host = *operation.host;
  Host::unpin(*operation.job);
  if (is_ok(job)) return;
  const auto translate = [&](Status status) {
    if (job.storage.has_failed()) return Status::limit_reached;
    if (status == Status::cancelled && job.stop == Job::Stop::timeout) return Status::timed_out;
    // The handle of an endpoint that has been closed names nothing any more.
    const bool is_stale = status == Status::invalid_argument && job.endpoint != Endpoint::none &&
                          host.is_open() && !host.worker().info(job.endpoint);
    return is_stale ? Status::closed : status;
  };
  const Status status = translate(job.outcome.status);
  const Status cause = translate(job.outcome.cause);
  set_error(status, cause,
            fmt::format("{} {}: {}", job.kind,
                        status == Status::outcome_unknown ? "may or may not have taken effect"
                                                          : "has failed",
                        explain(host, job, cause)));
  throw nb::python_error();
}

void bind_envelope(nb::module_& module) {
  using Self = const Received&;
  const auto link = [](Self self) {
    return Link{self.host, self.message.source, self.host->holder_of(self.message.source)};
  };
  nb::class_<Received>(module, "Envelope", nb::is_generic(),
                       "What is known of a tagged message that has been received.")
      .def(
          "__init__",
          [](Received* self, nb::object owner, const Operation& operation) {
            new (self) Received{std::move(owner), operation.host, ended(operation).outcome.message};
          })
      .def_prop_ro("_link", link)
      .def_prop_ro(
          "source", [link](Self self) { return self.owner.attr("_endpoint")(link(self)); },
          "Where it came from, and where a reply goes.")
      .def_prop_ro("tag", [](Self self) { return self.message.tag; })
      .def_prop_ro(
          "size", [](Self self) { return self.message.length; },
          "The number of bytes that were sent.")
      .def("__repr__", [](Self self) {
        return fmt::format("<keel message of {} bytes, tag {}>", self.message.length,
                           self.message.tag);
      });
}

}  // namespace

nb::str to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

void bind_operations(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Exception& error) {
      set_error(error.status(), error.status(), error.what());
    }
  });
  bind_envelope(module);
  using Self = const Operation&;
  nb::class_<Operation>(module, "Operation")
      .def(
          "wait",
          [](Self self, std::optional<double> timeout) {
            return self.host->wait(*self.job, to_duration(timeout));
          },
          nb::arg("timeout").none())
      .def("spin",
           [](Self self, double time) {
             const auto took = self.host->spin(*self.job, to_duration(time));
             return took ? std::optional(to_seconds(*took)) : std::nullopt;
           })
      .def("watch",
           [](Self self) {
             return self.host->watch(*self.job) ? reinterpret_cast<std::uintptr_t>(self.job.get())
                                                : 0;
           })
      .def("cancel",
           [](Self self, bool is_timeout) {
             self.host->cancel(*self.job, is_timeout ? Job::Stop::timeout : Job::Stop::cancel);
           })
      .def("expire",
           [](Self self) {
             self.host->expire(*self.job);
             if (self.job->has_ended()) Host::unpin(*self.job);
           })
      .def("check",
           [](Self self) {
             const bool is_recalled = self.job->stop == Job::Stop::repost &&
                                      ended(self).outcome.status == Status::cancelled;
             if (!is_recalled) raise_unless_ok(self);
             return !is_recalled;
           })
      .def_prop_ro("done", [](Self self) { return self.job->has_ended(); })
      .def_prop_ro("ok", [](Self self) { return is_ok(*self.job); })
      .def_prop_ro("size", [](Self self) { return ended(self).outcome.message.length; })
      .def_prop_ro("data", [](Self self) {
        raise_unless_ok(self);
        return make_view(self.job->storage.share(), self.job->storage.bytes());
      });
}

}  // namespace keel::python
