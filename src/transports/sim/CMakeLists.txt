keel_add_unit(sim_transport heap.cpp lane.cpp lane_faults.cpp network.cpp station.cpp transport.cpp)
