#pragma once

#include <sys/resource.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <string_view>

namespace far {

/// Names the resource limits that are in force and can cause an error, such as "; ulimit -v limits
/// the address space to 1024 KiB". It allocates nothing, so libfar.so may use it.
class LimitNote {
 public:
  /// Empty if no limit explains `code`.
  explicit LimitNote(int code) { add(code); }
  /// For a failure with no error number: the limits on sizes, which are seldom set at all.
  static LimitNote for_any() {
    LimitNote note(ENOMEM);
    note.add(EFBIG);
    return note;
  }

  /// A zero follows it.
  std::string_view view() const { return text_.data(); }

 private:
  void add(int code) {
    if (code == ENOMEM) add(RLIMIT_AS, 'v', "the address space", 1024);
    if (code == ENOMEM) add(RLIMIT_DATA, 'd', "private memory", 1024);
    if (code == EFBIG) add(RLIMIT_FSIZE, 'f', "each file, in shared memory too,", 1024);
    if (code == EMFILE) add(RLIMIT_NOFILE, 'n', "open files", 1);
  }

  void add(int resource, char option, const char* what, rlim_t unit) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
    const std::size_t used = view().size();
    std::snprintf(&text_[used], text_.size() - used, "; ulimit -%c limits %s to %lu%s", option,
                  what, limit.rlim_cur / unit, unit == 1 ? "" : " KiB");
  }

  std::array<char, 256> text_{};
};

}  // namespace far
