// Shows the worker's counters as GASPI's statistics.
#include "gaspi/job.hpp"

namespace keel::gaspi {
namespace {

template <class Body>
gaspi_return_t with_statistic(gaspi_statistic_counter_t counter, Body body) {
  return with_lock([&](Job& job) {
    if (counter >= job.statistics.size()) return GASPI_ERR_INV_NUM;
    Statistic& statistic = job.statistics[counter];
    return body(statistic, job.worker.counter(statistic.name).value());
  });
}

}  // namespace

extern "C" {

gaspi_return_t pgaspi_pcontrol(gaspi_pointer_t /*argument*/) { return GASPI_SUCCESS; }

gaspi_return_t pgaspi_statistic_verbosity_level(gaspi_number_t /*level*/) { return GASPI_SUCCESS; }

gaspi_return_t pgaspi_statistic_counter_max(gaspi_number_t* count) {
  return with_job([&](Job& job) { return give(count, job.statistics.size()); });
}

gaspi_return_t pgaspi_statistic_counter_info(gaspi_statistic_counter_t counter,
                                             gaspi_statistic_argument_t* argument,
                                             gaspi_string_t* name, gaspi_string_t* description,
                                             gaspi_number_t* level) {
  return with_statistic(counter, [&](Statistic& statistic, std::uint64_t) {
    if (argument == nullptr || name == nullptr || description == nullptr) return GASPI_ERR_NULLPTR;
    *argument = GASPI_STATISTIC_ARGUMENT_NONE;
    *name = *description = statistic.name.data();
    return give(level, 0);
  });
}

gaspi_return_t pgaspi_statistic_counter_get(gaspi_statistic_counter_t counter,
                                            gaspi_number_t /*argument*/, unsigned long* value) {
  // Some count the objects held now, and so can fall.
  return with_statistic(counter, [&](Statistic& statistic, std::uint64_t now) {
    return give(value, now - std::min(now, statistic.at_reset));
  });
}

gaspi_return_t pgaspi_statistic_counter_reset(gaspi_statistic_counter_t counter) {
  return with_statistic(counter, [](Statistic& statistic, std::uint64_t now) {
    return give(&statistic.at_reset, now);
  });
}

void pgaspi_statistic_print_counters() {
  with_job([](Job& job) {
    unsigned long value = 0;
    for (unsigned index = 0; pgaspi_statistic_counter_get(index, 0, &value) == GASPI_SUCCESS;
         ++index) {
      if (value != 0) pgaspi_printf("%s %lu\n", job.statistics[index].name.c_str(), value);
    }
  });
}

}  // extern "C"
}  // namespace keel::gaspi
