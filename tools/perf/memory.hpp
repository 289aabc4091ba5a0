// The tests of remote memory access.
#pragma once

#include "perf/loop_timer.hpp"
#include "perf/plan.hpp"
#include "perf/session.hpp"

namespace keel::perf {

Timing put_latency(Session& session, const Step& step);
Timing put_stream(Session& session, const Step& step);
Timing get_stream(Session& session, const Step& step);
Timing fetch_add_stream(Session& session, const Step& step);

}  // namespace keel::perf
