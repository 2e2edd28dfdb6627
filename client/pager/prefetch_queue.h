#pragma once

#include "client/pager/installer.h"

namespace far {

/// Turns what a section's prefetcher plans into wishes, and those into transfers as room allows.
class PrefetchQueue {
 public:
  PrefetchQueue(Context& context, Installer& installer)
      : context_(context), installer_(installer) {}

  void on_access(Process& process, const Fault& fault, std::uint8_t section, Access::Kind kind);
  void start_wishes(Process& process);

 private:
  /// For a region that the program reads in order.
  void follow(Process& process, const Region& region, std::int64_t line, Pages room);
  void wish_window(Process& process, const Window& window, std::uint8_t section);
  void wish_range(Process& process, PageRange range, std::uint8_t section, PageRange marker);
  void report_passed(Process& process, const Window& window, std::uint8_t section);
  bool start_wish(Process& process, Wish& wish);

  Context& context_;
  Installer& installer_;
};

}  // namespace far
