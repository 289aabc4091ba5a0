keel_add_unit(sim
  coverage.cpp overlay.cpp packet_kinds.cpp process.cpp replay.cpp simulation.cpp stage.cpp tap.cpp
  tapped_lane.cpp task.cpp terminate_trap.cpp trace.cpp world.cpp)
keel_add_unit(sim_workload
  workload/active.cpp workload/buffer.cpp workload/cast.cpp workload/check_seed.cpp
  workload/connections.cpp workload/credit.cpp workload/faults.cpp workload/ledger.cpp
  workload/mail.cpp workload/run.cpp workload/tags.cpp workload/turns.cpp)
keel_add_unit(sim_memory_workload
  workload/accesses.cpp workload/areas.cpp workload/memory_model.cpp workload/word_history.cpp)
