#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

/// Tells which functions and modules an allocation comes from. Nothing here allocates, throws
/// or changes errno, and the only lock is that of modules.h, so it is safe inside malloc, inside
/// dlopen and after a fork.
namespace far::sites {

inline constexpr std::size_t kMostSites = 32;

/// Each site names a function ("load", "Graph::load") or a module ("libz", "libz.so.1", the
/// executable); an empty one matches nothing. The text must stay valid, and sites past kMostSites
/// are ignored. Call it before any thread can be in match_callers().
void configure(std::span<const std::string_view> sites);

/// Bit N is set if site N matches one of the 16 nearest callers outside this shared library.
std::uint32_t match_callers();

}  // namespace far::sites
