#pragma once

#include <thread>

#include "base/mapping.h"
#include "base/userfault.h"
#include "bench/floor/server.h"
#include "bench/kit/data.h"

namespace far::bench {

/// Memory in which every page is missing, and a thread that answers each fault with one read from
/// the server and one UFFDIO_COPY. It keeps no tables and evicts nothing.
class Pager {
 public:
  /// Also moves the calling thread to the plan's CPU for the program.
  Pager(const Server& server, const Plan& plan, Bytes size, Pages line);
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;
  ~Pager();

  Data data() const;

 private:
  PageNumber next_fault() const;
  void install(PageRange range) const;
  void answer_faults() const;

  const Server& server_;
  Plan plan_;
  Pages line_;
  Mapping memory_;
  Mapping buffer_;
  /// A fault on the page after these ends the thread.
  PageRange pages_;
  Userfault userfault_;
  std::jthread thread_;
};

}  // namespace far::bench
