#pragma once

#include "proto/shim_cores.h"

namespace far {

inline constexpr std::string_view kUnknownKey =
    "no job has this process's key, and it may not open one; has the job ended?";

/// A process that has been given another job's name has left the job of its key.
inline bool is_admitted(const shim::Hello& hello, const shim::Token& key, std::string_view name) {
  return shim::is_same_secret(hello.key, key) && (hello.job.size == 0 || hello.job.view() == name);
}

}  // namespace far
