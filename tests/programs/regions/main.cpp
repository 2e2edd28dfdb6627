// Takes steps with shared regions, one for each argument, such as "open:NAME check:FILE". A call
// that fails prints its error's name, and ends the program with status 1. A wrong byte gives 3.

#include <far.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <span>

#include "base/files.h"
#include "base/size.h"

namespace {

using far::kPageSize;

std::span<char> region;
/// Every so many pages have had their first byte flipped; zero if none has.
std::size_t flipped_every = 0;
int writer = -1;

int checked(int status) {
  if (status >= 0) return status;
  std::cout << ::strerrorname_np(-status) << '\n' << std::flush;
  std::_Exit(1);
}

std::size_t number(const std::string& text) { return far::parse_size(text).value().count; }

void open_region(const std::string& name) {
  std::size_t size = 0;
  void* start = far_share_open(name.c_str(), &size);
  checked(start == nullptr ? -errno : 0);
  region = {static_cast<char*>(start), size};
  flipped_every = 0;
}

void check(const std::string& path) {
  const far::Fd file = far::open_fd(path, O_RDONLY, "read");
  if (std::cmp_not_equal(file.facts()->st_size, region.size())) std::_Exit(3);
  for (std::size_t page = 0; page * kPageSize < region.size(); ++page) {
    // Past the region's end, its last page holds zeros.
    std::array<char, kPageSize> wanted{};
    checked(::read(file.get(), wanted.data(), wanted.size()) > 0 ? 0 : -EIO);
    if (flipped_every > 0 && page % flipped_every == 0) wanted[0] ^= 1;
    if (std::memcmp(wanted.data(), &region[page * kPageSize], kPageSize) != 0) std::_Exit(3);
  }
}

void flip(const std::string& every) {
  flipped_every = number(every);
  for (std::size_t at = 0; at < region.size(); at += flipped_every * kPageSize) region[at] ^= 1;
}

/// The child changes its copy, which the parent must not see.
void check_in_child(const std::string& path) {
  if (::fork() == 0) {
    check(path);
    if (flipped_every == 0) flip("3");
    check(path);
    std::_Exit(0);
  }
  if (int status = 0; ::wait(&status) < 0 || status != 0) std::_Exit(3);
}

void move(const std::string&) {
  void* target = ::mmap(nullptr, region.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void* moved =
      ::mremap(region.data(), region.size(), region.size(), MREMAP_MAYMOVE | MREMAP_FIXED, target);
  checked(moved == MAP_FAILED ? -errno : 0);
  region = {static_cast<char*>(moved), region.size()};
}

void create(const std::string& name_and_size) {
  const std::size_t colon = name_and_size.rfind(':');
  writer = checked(far_share_create(name_and_size.substr(0, colon).c_str(),
                                    number(name_and_size.substr(colon + 1)), nullptr, nullptr));
}

/// From the heap, in pieces of an odd size.
void write_file(const std::string& path) {
  constexpr std::size_t kPiece = 1'000'003;
  const std::string content = far::read_start(path, far::gib(1));
  for (std::size_t at = 0; at < content.size(); at += kPiece)
    checked(far_share_write(writer, &content[at], std::min(kPiece, content.size() - at)));
}

void fill_heap(const std::string& size) {
  void* start = far_alloc(FAR_DEFAULT_SECTION, number(size), kPageSize);
  std::memset(start, 1, number(size));
}

void pause_for_line(const std::string&) {
  std::cout << "paused " << ::getpid() << '\n' << std::flush;
  std::string line;
  std::getline(std::cin, line);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, std::function<void(const std::string&)>> steps{
      {"open", open_region},
      {"check", check},
      {"flip", flip},
      {"child", check_in_child},
      {"move", move},
      {"unmap", [](auto&) { ::munmap(region.data(), region.size()); }},
      {"lock-all", [](auto&) { checked(::mlockall(MCL_FUTURE)); }},
      {"create", create},
      {"write", write_file},
      {"seal", [](auto&) { checked(far_share_seal(writer)); }},
      {"heap", fill_heap},
      {"pause", pause_for_line}};
  for (const std::string step : std::span(argv + 1, argc - 1)) {
    const std::size_t colon = std::min(step.find(':'), step.size());
    steps.at(step.substr(0, colon))(step.substr(std::min(colon + 1, step.size())));
  }
}
