keel_add_unit(sim_transport heap.cpp lane.cpp network.cpp station.cpp transport.cpp)
