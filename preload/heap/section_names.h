#pragma once

#include <cstdint>
#include <string_view>

#include "proto/shim_messages.h"

/// The names of the job's sections, for far_section().
namespace far::shim::section_names {

/// Only the first call that brings more than the default section has any effect.
void set(const Welcome& welcome);
std::uint32_t count();
/// Zero, which is the default section, if there is no such name.
std::uint32_t find(std::string_view name);

}  // namespace far::shim::section_names
