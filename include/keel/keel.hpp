// All of Keel's core API.
#pragma once

#include "keel/batch.hpp"
#include "keel/buffers.hpp"
#include "keel/context.hpp"
#include "keel/diagnostics.hpp"
#include "keel/handles.hpp"
#include "keel/memory.hpp"
#include "keel/metrics.hpp"
#include "keel/operations.hpp"
#include "keel/status.hpp"
#include "keel/worker.hpp"
