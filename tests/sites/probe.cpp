#include "tests/sites/probe.h"

#include "preload/sites/sites.h"

void probe_configure(std::span<const std::string_view> sites) { far::sites::configure(sites); }
std::uint32_t probe_callers() { return far::sites::match_callers(); }
