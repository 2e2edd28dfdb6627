#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "base/units.h"

namespace far::memnode {

/// One slab's bytes, which go back to their Backing with it.
struct SlabMemory {
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;
};

/// Where slabs are kept. It must outlive them, and nothing here locks. A slab is always zeros, so
/// that no host sees another's pages. Throws Error when there is no room.
using Backing = std::function<SlabMemory(Bytes size)>;

Backing make_ram_backing();
Backing make_file_backing(const std::filesystem::path& path, Bytes capacity);

}  // namespace far::memnode
