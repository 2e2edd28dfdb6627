#pragma once

#include <span>

#include "runahead/machine/block.h"

namespace far::runahead {

/// Decodes the block that starts at `address`, from any bytes. An instruction that is not followed
/// asks for the memory that it uses, and makes its results unknown.
Block translate(std::uint64_t address, std::span<const std::uint8_t> code);

}  // namespace far::runahead
