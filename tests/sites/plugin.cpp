#include <cstdint>

std::uint32_t probe_callers();

namespace {
// Runs inside dlopen, with the loader's lock held.
const std::uint32_t matched_while_loading = probe_callers();
}  // namespace

extern "C" std::uint32_t plugin_loaded() { return matched_while_loading; }
extern "C" std::uint32_t plugin_allocate() { return probe_callers(); }
