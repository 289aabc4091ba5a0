// What the machine allows with no library in the way.
#pragma once

#include "perf/plan.hpp"
#include "perf/process.hpp"
#include "perf/stopwatch.hpp"

namespace keel::perf {

Timing bare_hop(const Step& step, const CpuPair& cpus);
Timing bare_socket_latency(const Step& step, const CpuPair& cpus);
Timing bare_socket_bandwidth(const Step& step, const CpuPair& cpus);
Timing bare_copy(const Step& step, const CpuPair& cpus);

}  // namespace keel::perf
