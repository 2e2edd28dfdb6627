#pragma once

#include <future>
#include <memory>
#include <mutex>

#include "client/pager/layout/address_space.h"
#include "client/system/untrusted_fd.h"

namespace far {

/// Finds a process's MADV_WIPEONFORK ranges in its smaps file, which alone shows them. Reading that
/// walks the page tables, so a thread of its own does it.
class WipeFinder {
 public:
  /// The /proc of the pid namespace that a process is in, where that is not the daemon's.
  using Proc = std::shared_ptr<const UntrustedFd>;
  /// Null if the daemon's own will do.
  static Proc keep_if_foreign(UntrustedFd proc);

  /// Reads the file that the process's evictor opened, if there is one.
  void use(UntrustedFd smaps) { opened_ = std::make_shared<Opened>(std::move(smaps)); }
  bool has_heard_from_evictor() const { return opened_ != nullptr; }

  /// Without that file it looks for the process in /proc, by a mark that it makes with `gate`.
  std::future<Wipes> find(const Userfault& gate, PageNumber identity_page, Proc proc) const;

 private:
  struct Opened {
    explicit Opened(UntrustedFd its_file) : file(std::move(its_file)) {}

    UntrustedFd file;
    /// The kernel keeps one position for all readers.
    std::mutex reading;
  };

  std::shared_ptr<Opened> opened_;
};

}  // namespace far
