// Gives each function its standard name, which a profiling tool may take over.
#include "PGASPI.h"

#define KEEL_GASPI_ALIAS(name) \
  extern "C" decltype(pgaspi_##name) gaspi_##name __attribute__((weak, alias("pgaspi_" #name)));
KEEL_GASPI_FUNCTIONS(KEEL_GASPI_ALIAS)
