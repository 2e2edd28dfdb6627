#pragma once

#include <cstdint>
#include <span>

/// A calling context is the chain of calls that led to an allocation. As in sites.h, nothing here
/// allocates, throws or changes errno.
namespace far::sites {

/// Names the present context by the modules and offsets of its calls, so the name is the same
/// wherever they are loaded, and after they are stripped or the executable is renamed. Calls in
/// the C and C++ runtimes are left out, since a system update moves them. Never zero.
std::uint64_t calling_context();

/// Writes "MODULE\tOFFSET\tSYMBOL\n" for each of those calls that fits, nearest first, and returns
/// the length. The offset is hexadecimal, and the symbol may be empty.
std::size_t describe_context(std::span<char> text);

}  // namespace far::sites
