#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "base/units.h"

namespace far::memnode {

/// One slab's bytes, which go back to their Backing with it.
class SlabMemory {
 public:
  virtual ~SlabMemory() = default;
  virtual std::span<std::byte> bytes() const = 0;
};

/// Where slabs are kept. It must outlive them, and nothing here locks.
class Backing {
 public:
  virtual ~Backing() = default;
  /// Always zeros, so that no host sees another's pages. Throws Error when there is no room.
  virtual std::unique_ptr<SlabMemory> allocate(Bytes size) = 0;
};

std::unique_ptr<Backing> make_ram_backing();
std::unique_ptr<Backing> make_file_backing(const std::filesystem::path& path, Bytes capacity);

}  // namespace far::memnode
