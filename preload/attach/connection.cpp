#include "preload/attach/connection.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <new>

#include "preload/attach/cgroup.h"
#include "preload/attach/compiled_notes.h"
#include "preload/heap/rules.h"
#include "preload/hints.h"
#include "preload/job_key.h"
#include "preload/layout_lock.h"
#include "preload/protections.h"
#include "preload/settings.h"

namespace far::shim {
namespace {

constexpr int kTimeoutSeconds = 30;
/// A fard that has started afresh learns a job's key when `far run` comes back to it.
constexpr std::int64_t kKeyTimeoutMs = 2000;

/// A message too large for the small stack that a program's thread may have.
template <typename T>
class Scratch {
 public:
  Scratch() {
    if (std::byte* memory = kernel::map_local(sizeof(T))) value_ = new (memory) T;
  }
  Scratch(Scratch&&) = delete;
  ~Scratch() {
    if (value_ != nullptr) kernel::munmap(value_, sizeof(T));
  }

  T* get() const { return value_; }

 private:
  T* value_ = nullptr;
};

std::string_view cure_for(int code) {
  if (Userfault::kernel_is_too_old()) {
    return "this kernel cannot move pages; far needs Linux 6.8 or later";
  }
  if (Status{code}.is_denial()) {
    return "an administrator can admit you with: usermod -aG far $USER";
  }
  return "start fard, set FAR_SOCKET, or use `far run`";
}

/// Without one, rows go by pages.
void map_line_area(const Fd& file) {
  const auto size = static_cast<std::size_t>(::lseek(file.get(), 0, SEEK_END));
  if (size <= kLineAreaOffset || size > PTRDIFF_MAX) return;
  const std::size_t length = size - kLineAreaOffset;
  std::byte* area = kernel::map_aligned(length, kChunkSize, PROT_NONE, MAP_NORESERVE);
  if (area == nullptr) return;
  if (kernel::mmap(area, length, PROT_NONE, MAP_SHARED | MAP_FIXED, file.get(), kLineAreaOffset) !=
          area ||
      kernel::madvise(area, length, MADV_DONTFORK) != 0) {
    kernel::munmap(area, length);
    return;
  }
  kernel::madvise(area, length, MADV_DONTDUMP);
  this_process().line_area = {area, length};
}

}  // namespace

bool Connection::fail(std::initializer_list<std::string_view> parts, Failure kind) {
  failure_ = kind;
  problem_ = {};
  problem_.add(parts);
  socket_ = {};
  return false;
}

bool Connection::dial() {
  if (!settings().mistake.empty()) return fail({settings().mistake.view()});
  if (dial_main_socket()) return true;
  return shut_out_ && job_key::get(shut_out_) != Token{} && dial_open_socket();
}

bool Connection::dial_open_socket() {
  MessageBuffer path;
  path.add({settings().socket.view(), kResumeSuffix});
  Result<UnixSocket> socket = UnixSocket::connect(path.view(), kTimeoutSeconds);
  if (socket.status().code == ECONNREFUSED) failure_ = Failure::interrupted;
  if (socket.ok()) socket_ = std::move(*socket);
  return socket.ok();
}

bool Connection::dial_main_socket() {
  const std::string_view path = settings().socket.view();
  Result<UnixSocket> socket = UnixSocket::connect(path, kTimeoutSeconds);
  const int code = socket.status().code;
  shut_out_ = socket.status().is_denial();
  if (!socket.ok()) {
    return fail(
        {"cannot reach fard at ", path, ": ", describe_errno(code), "; ", cure_for(code)},
        code == ECONNREFUSED || code == EAGAIN ? Failure::interrupted : Failure::unreachable);
  }
  socket_ = std::move(*socket);
  return true;
}

bool Connection::read_config(Hello& hello) {
  const std::string_view name = settings().config_name.view();
  if (name.empty()) return true;
  hello.config_name.assign(name);
  const Fd file(::open(settings().config_path.letters.data(), O_RDONLY | O_CLOEXEC));
  ssize_t size = file.valid() ? 1 : -1;
  while (size > 0 && hello.config.size < kLongestConfig) {
    size = ::read(file.get(), &hello.config.letters[hello.config.size],
                  kLongestConfig - hello.config.size);
    if (size > 0) hello.config.size += static_cast<std::uint32_t>(size);
  }
  if (size < 0) return fail({"cannot read ", name, ": ", describe_errno(errno)});
  char extra = 0;
  if (size > 0 && ::read(file.get(), &extra, 1) > 0) return fail({name, " is over 64 KiB"});
  return true;
}

template <typename Reply>
bool Connection::exchange(std::span<const std::byte> request, std::span<const int> descriptors,
                          Reply& reply, UnixSocket::Received& received) {
  const Scratch<std::array<std::byte, sizeof(Welcome) + sizeof(Refusal)>> buffer;
  if (buffer.get() == nullptr) return fail({"cannot map memory"});
  const Status sent = socket_.send(request, descriptors);
  Result<UnixSocket::Received> answer = sent.ok() ? socket_.receive(*buffer.get()) : sent;
  if (!answer.ok()) {
    if (answer.status().code == EMSGSIZE && channel_ == nullptr) {
      return fail({"the limit on open files leaves no room for fard's descriptors"});
    }
    return fail({"fard does not answer: ", describe_errno(answer.status().code)},
                Failure::interrupted);
  }
  received = std::move(*answer);
  const auto packet = std::span(*buffer.get()).first(received.size);
  if (decode(packet, reply)) return true;
  if (packet.empty())
    return fail({"fard closed the connection; see its log"}, Failure::interrupted);

  Refusal refusal;
  if (decode(packet, refusal)) return fail({refusal.reason.view()});
  return fail({"fard speaks another version of the protocol; upgrade the older of the two"});
}

bool Connection::say_hello(Welcome& welcome) {
  const Scratch<Hello> hello;
  if (hello.get() == nullptr) return fail({"cannot map memory"});
  hello.get()->local = settings().local;
  hello.get()->max_stall = settings().max_stall;
  if (settings().local == Bytes{} || settings().max_stall != Percentage{})
    hello.get()->cgroup = CgroupWatch().measure().value_or(CgroupUse{});
  hello.get()->priority = settings().priority;
  hello.get()->own_nodes = settings().own_nodes;
  hello.get()->own_replicas = settings().own_replicas;
  hello.get()->own_encryption = settings().own_encryption;
  hello.get()->job = settings().job;
  hello.get()->command.assign(program_invocation_short_name);
  // A job that is open has its config, which a new user may be unable to read.
  const bool has_config = read_config(*hello.get());
  if ((!has_config && job_key::get(true) == Token{}) || !dial()) return false;
  hello.get()->key = job_key::get(shut_out_ || !has_config);
  hello.get()->entry = has_config ? Entry::by_key_or_name : Entry::by_key;
  UnixSocket::Received received;
  if (!exchange(encode(*hello.get()), {}, welcome, received)) {
    if (first_refused_ms_ == 0) first_refused_ms_ = kernel::now_ms();
    const bool early = kernel::now_ms() < first_refused_ms_ + kKeyTimeoutMs;
    if (shut_out_ && early) failure_ = Failure::interrupted;
    return false;
  }
  device_ = std::move(received.descriptors[0]);
  job_key_ = welcome.key;
  return true;
}

bool Connection::greet() {
  const Scratch<Welcome> welcome;
  if (welcome.get() == nullptr) return fail({"cannot map memory"});
  if (!say_hello(*welcome.get())) return false;
  rules::set(*welcome.get());
  return true;
}

bool Connection::leave_pass() {
  const Scratch<Welcome> welcome;
  if (welcome.get() == nullptr || !say_hello(*welcome.get())) return false;
  Pass pass;
  if (!socket_.send(encode(AskPass{})).ok() ||
      ::recv(socket_.fd().get(), &pass, sizeof pass, MSG_PEEK) != sizeof pass) {
    return false;
  }
  job_key::set(job_key_);
  job_key::leave_pass(socket_.fd());
  return true;
}

bool Connection::attach(PageNumber identity) {
  Result<Userfault> heap = Userfault::create(device_);
  if (!heap.ok()) return fail({"cannot make a userfaultfd: ", describe_errno(heap.status().code)});
  const std::array descriptors{heap->fd().get()};
  if (take_attachment(encode(Attach{.identity = identity, .lines = compiled_notes::wanted_lines()}),
                      descriptors)) {
    job_key::set(job_key_);
    return true;
  }
  // A daemon that died half-way may have registered the page, and the next attempt needs it.
  static_cast<void>(heap->unwatch(PageRange::of(identity, Pages{1})));
  return false;
}

bool Connection::resume(const Token& token) {
  if (!dial_main_socket() && !dial_open_socket()) return false;
  const std::array descriptors{heap_.fd().get(), channel_memory_.get(), guard_.gate.fd().get(),
                               guard_.holder.get()};
  const auto end = channel_ == nullptr ? descriptors.begin() : std::ranges::find(descriptors, -1);
  return take_attachment(encode(Resume{.token = token}), {descriptors.begin(), end});
}

bool Connection::take_attachment(std::span<const std::byte> request,
                                 std::span<const int> descriptors) {
  Attached attached;
  UnixSocket::Received received;
  if (!exchange(request, descriptors, attached, received)) return false;
  has_gate_ = attached.has_gate != 0;
  if (channel_ != nullptr) return true;

  token_ = attached.token;
  heap_ = Userfault(std::move(received.descriptors[0]));
  channel_memory_ = std::move(received.descriptors[1]);
  device_ = std::move(received.descriptors[2]);
  void* memory = kernel::mmap(nullptr, sizeof(Channel), PROT_READ | PROT_WRITE, MAP_SHARED,
                              channel_memory_.get(), 0);
  if (memory == MAP_FAILED || kernel::madvise(memory, sizeof(Channel), MADV_DONTFORK) != 0) {
    return fail({"cannot map the memory shared with fard: ", describe_errno(errno)});
  }
  channel_ = static_cast<Channel*>(memory);
  protections::are_noted = true;
  map_line_area(channel_memory_);
  bell_ = hints::open_bell();
  return true;
}

bool Connection::open_gate(PageNumber identity) {
  const Status status = has_gate_ ? Status{} : guard_.open_gate(device_, identity);
  return status.ok() || fail({"cannot make a fork gate: ", describe_errno(status.code)});
}

bool Connection::guard_forks() {
  const auto interrupted = [&] {
    return fail({"fard did not take the fork gate; see its log"}, Failure::interrupted);
  };
  const bool wants_holder = !guard_.holder.valid();
  const ForkGate request{.wants_holder = wants_holder ? 1U : 0U,
                         .maps_holder = wants_holder && guard_.map_ring() ? 1U : 0U};
  Fd proc(::open("/proc", O_PATH | O_CLOEXEC));
  const std::array descriptors{guard_.gate.fd().get(), guard_.smaps.get(), proc.get()};
  if (!socket_.send(encode(request), {descriptors.begin(), std::ranges::find(descriptors, -1)})
           .ok()) {
    return interrupted();
  }
  proc = {};
  for (std::array<std::byte, sizeof(ForkGate)> packet{};;) {
    Result<UnixSocket::Received> received = socket_.receive(packet);
    if (!received.ok() || received->size == 0) return interrupted();
    if (ForkGate answer; !decode(std::span(packet).first(received->size), answer)) continue;
    const Status taken =
        wants_holder ? guard_.take_holder(std::move(received->descriptors[0])) : Status{};
    return taken.ok() ||
           fail({"cannot register a file with io_uring: ", describe_errno(taken.code)});
  }
}

Status Connection::wait(long milliseconds, std::uint64_t signal_mask) {
  // Not poll, which fails once the program has lowered its limit on descriptors.
  fd_set readable{};
  const std::array watched{socket_.fd().get(), bell_.get()};
  for (const int descriptor : watched) {
    if (descriptor >= 0) FD_SET(descriptor, &readable);
  }
  timespec timeout{milliseconds / 1000, milliseconds % 1000 * 1'000'000};
  const std::array mask{reinterpret_cast<std::uintptr_t>(&signal_mask), sizeof signal_mask};
  if (::syscall(SYS_pselect6, std::ranges::max(watched) + 1, &readable, nullptr, nullptr, &timeout,
                mask.data()) <= 0) {
    return {EAGAIN};
  }
  const auto is_readable = [&](int number) { return number >= 0 && FD_ISSET(number, &readable); };
  if (is_readable(bell_.get())) hints::silence(bell_);
  if (!is_readable(socket_.fd().get())) return {};
  std::array<std::byte, sizeof(Nudge)> packet{};
  Result<UnixSocket::Received> received = socket_.receive(packet);
  if (received.ok() && received->size > 0) return {};
  socket_ = {};
  return {EPIPE};
}

void Connection::nudge() const { static_cast<void>(socket_.send(encode(Nudge{}))); }

}  // namespace far::shim
