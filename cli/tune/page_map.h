#pragma once

#include <bitset>
#include <functional>
#include <map>

#include "base/units.h"

namespace far::cli {

/// Which object each page of one process belongs to, and which pages hold data.
class PageMap {
 public:
  using Visit = std::function<void(PageRange, std::size_t object)>;

  /// Pages that nothing was assigned to belong to object 0.
  void for_each_part(PageRange range, const Visit& visit) const;
  std::size_t object_at(PageNumber page) const;
  void assign(PageRange range, std::size_t object);

  /// Both call `visit` for each run of pages that changes. fill() takes part of one chunk.
  void fill(PageRange range, const Visit& visit);
  void clear(PageRange range, const Visit& visit);

  /// The same objects, with no page filled.
  PageMap layout() const;

 private:
  struct Owner {
    PageNumber end;
    std::size_t object = 0;
  };
  using Bits = std::bitset<kChunkPages.count>;

  void split_at(PageNumber page);
  void set(Bits& bits, PageRange range, bool filled, const Visit& visit) const;

  std::map<PageNumber, Owner> owners_;
  std::map<PageNumber, Bits> filled_;
};

}  // namespace far::cli
