# Runs keel-info as a user would.

# expect(CODE PATTERN WORD...) runs it under `env` with those words, in which TOOL names it.
function(expect code pattern)
  list(TRANSFORM ARGN REPLACE "^TOOL$" ${TOOL})
  execute_process(COMMAND env ${ARGN} RESULT_VARIABLE result OUTPUT_VARIABLE out ERROR_VARIABLE err)
  if(NOT result EQUAL code OR NOT "${out}${err}" MATCHES "${pattern}")
    message(FATAL_ERROR "${ARGN}: wanted ${code} and '${pattern}', but got ${result}:\n${out}${err}")
  endif()
  set(output "${out}" PARENT_SCOPE)
endfunction()

function(expect_json wanted)
  string(JSON found GET "${output}" ${ARGN})
  if(NOT found MATCHES "^${wanted}$")
    message(FATAL_ERROR "${ARGN} is '${found}', and not '${wanted}', in:\n${output}")
  endif()
endfunction()

expect(0 "^Keel ${VERSION}\n.*NUMA nodes\n  [0-9]+: [0-9]+ MiB.*\n    lo +usable: .*127.0.0.1" TOOL)
expect(0 "KEEL_PEER_TIMEOUT=90s  .from the environment. the default is 10s" "KEEL_PEER_TIMEOUT=1.5 min" TOOL)
expect(0 "shm +not usable: the setting transports" KEEL_TRANSPORTS=TCP TOOL)
expect(0 "^${VERSION}\n$" TOOL --version)
expect(0 "Usage: keel-info" TOOL --help)
expect(2 "no option '--jsno'" TOOL --jsno)
expect(2 "KEEL_SPIN_TIME. is '50', but must be a time" KEEL_SPIN_TIME=50 TOOL --json)

# A warning stays out of the JSON.
expect(0 "KEEL_TRANSPORT is not a setting. the nearest is KEEL_TRANSPORTS"
       KEEL_TRANSPORT=tcp "KEEL_TRANSPORTS=TCP, shm" KEEL_TCP_INTERFACES=nonesuch0 TOOL --json)
expect_json(${VERSION} version)
expect_json("shm,tcp" settings 0 value)
expect_json(environment settings 0 source)
expect_json("[0-9]+" numa_nodes 0 memory_bytes)
expect_json(ON transports 1 usable)
expect_json(ib transports 2 name)
expect_json(OFF transports 2 usable)
expect_json(OFF transports 3 usable)
expect_json(".*'nonesuch0', which does not exist.*" transports 3 reason)
expect_json(lo transports 3 devices 0 name)
