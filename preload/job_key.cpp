#include "preload/job_key.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <charconv>

#include "preload/kernel.h"

namespace far::shim::job_key {
namespace {

/// The last that the usual limit allows, which no program counts on having.
constexpr int kPassDescriptor = 1023;

constinit Token known{};
constinit bool is_last_resort = false;
constinit bool from_far_run = false;

bool parse(std::string_view text) {
  constexpr std::size_t kDigits = 16;
  if (text.size() != kDigits * known.size()) return false;
  const char* next = text.data();
  for (std::uint64_t& half : known) {
    if (std::from_chars(next, next + kDigits, half, 16).ptr != next + kDigits) return false;
    next += kDigits;
  }
  return true;
}

Token find_pass() {
  const kernel::ErrnoGuard keep_errno;
  std::array<std::byte, sizeof(Pass)> packet{};
  Pass pass;
  // Not libc's, which is a cancellation point.
  const long size = ::syscall(SYS_recvfrom, kPassDescriptor, packet.data(), packet.size(),
                              MSG_PEEK | MSG_DONTWAIT, nullptr, nullptr);
  return size == sizeof pass && decode(packet, pass) ? pass.key : Token{};
}

}  // namespace

bool inherit(std::string_view text, bool job_is_named) {
  from_far_run = job_is_named && !text.empty();
  if (from_far_run) return parse(text);
  if (::getauxval(AT_SECURE) == 0) known = find_pass();
  is_last_resort = !job_is_named;
  return true;
}

bool came_from_far_run() { return from_far_run; }

Token get(bool shut_out) { return is_last_resort && !shut_out ? Token{} : known; }

void set(const Token& key) {
  known = key;
  is_last_resort = false;
}

void leave_pass(const Fd& connection) {
  Fd copy(::fcntl(connection.get(), F_DUPFD, kPassDescriptor));
  if (copy.get() == kPassDescriptor) copy.release();
}

}  // namespace far::shim::job_key
