keel_add_unit(sim_transport lane.cpp network.cpp station.cpp transport.cpp)
