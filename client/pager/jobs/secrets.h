#pragma once

#include "proto/shim_messages.h"

namespace far {

inline constexpr std::string_view kUnknownKey =
    "no job has this process's key, and it may not open one; has the job ended?";

/// With no early exit, so that the time taken tells nothing of either.
inline bool is_same_secret(const shim::Token& one, const shim::Token& other) {
  return ((one[0] ^ other[0]) | (one[1] ^ other[1])) == 0;
}

/// A process that has been given another job's name has left the job of its key.
inline bool is_admitted(const shim::Hello& hello, const shim::Token& key, std::string_view name) {
  return is_same_secret(hello.key, key) && (hello.job.size == 0 || hello.job.view() == name);
}

}  // namespace far
