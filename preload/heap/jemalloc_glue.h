#pragma once

namespace far::shim {

/// jemalloc's fork handlers, which the shim runs from its own; null until jemalloc has started.
struct JemallocForkHandlers {
  void (*before)();
  void (*in_parent)();
  void (*in_child)();
};

inline constinit JemallocForkHandlers jemalloc_fork_handlers{};

}  // namespace far::shim
