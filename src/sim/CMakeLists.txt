keel_add_unit(sim
  coverage.cpp overlay.cpp packet_faults.cpp process.cpp replay.cpp simulation.cpp stage.cpp tap.cpp
  tapped_lane.cpp task.cpp terminate_trap.cpp trace.cpp world.cpp)
keel_add_unit(sim_workload
  workload/active.cpp workload/actor.cpp workload/buffer.cpp workload/check_seed.cpp
  workload/back_pressure.cpp workload/packed_payload.cpp
  workload/connections.cpp workload/credit_fairness.cpp workload/faults.cpp workload/run.cpp
  workload/lane_fairness.cpp workload/message_tracker.cpp workload/request_tracker.cpp
  workload/streams.cpp workload/tags.cpp)
keel_add_unit(sim_memory_workload
  workload/memory_model.cpp workload/message_flushes.cpp workload/regions.cpp workload/rma.cpp
  workload/batches.cpp workload/word_history.cpp)
