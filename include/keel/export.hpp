// Marks the names that the shared library exports.
#pragma once

#define KEEL_API __attribute__((visibility("default")))
