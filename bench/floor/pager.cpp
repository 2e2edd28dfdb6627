#include "bench/floor/pager.h"

#include <fcntl.h>

#include "base/error.h"

namespace far::bench {
namespace {

Userfault open_userfault(PageRange range, Wait wait) {
  const Fd device = require(Userfault::open_device(), "open /dev/userfaultfd, which needs root");
  Userfault userfault = require(Userfault::create(device), "create a userfaultfd");
  require(userfault.handshake(Userfault::Events::none), "use the userfaultfd of Linux 6.8");
  require(userfault.watch(range, Userfault::Mode::paged), "register memory");
  // A blocking read is one system call less than a poll and a read.
  if (wait == Wait::sleep) {
    require(Status::of_call(::fcntl(userfault.fd().get(), F_SETFL, 0)), "make reads block");
  }
  return userfault;
}

}  // namespace

Pager::Pager(const Server& server, const Plan& plan, Bytes size, Pages line)
    : server_(server),
      plan_(plan),
      line_(line),
      memory_(Mapping::anonymous(size + Bytes{kPageSize})),
      buffer_(Mapping::huge(Bytes{kChunkSize})),
      pages_(PageRange::covering(reinterpret_cast<std::uintptr_t>(memory_.data()), size)),
      userfault_(open_userfault({pages_.first, pages_.end + Pages{1}}, plan.for_fault)) {
  server.follow(plan);
  run_on(plan.pager_cpu);
  thread_ = std::jthread([this] { answer_faults(); });
  run_on(plan.program_cpu);
}

Pager::~Pager() { *reinterpret_cast<volatile char*>(pages_.end.address()) = 0; }

Data Pager::data() const {
  return Data({memory_.as<std::uint64_t>(), pages_.size().count * kPageWords});
}

PageNumber Pager::next_fault() const {
  UserfaultMessage message;
  while (::read(userfault_.fd().get(), &message, sizeof message) < 0) {
    if (errno != EAGAIN) require(Status::from_errno(), "read a fault");
    if (plan_.for_fault == Wait::yield) std::this_thread::yield();
  }
  return message.faulting_page();
}

void Pager::install(PageRange range) const {
  const Status status = userfault_.copy(range, buffer_.data()).status;
  // A spinning reader can see a fault whose page the previous copy has just installed.
  require(status.code == EEXIST ? userfault_.wake(range) : status, "install a line");
}

void Pager::answer_faults() const {
  for (PageNumber page = next_fault(); page != pages_.end; page = next_fault()) {
    const Pages offset = line_ * ((page - pages_.first).count / line_.count);
    const PageRange line = PageRange::of(pages_.first + offset, line_).within(pages_);
    server_.read(to_bytes(offset), buffer_.bytes().first(line.length()), plan_.for_reply);
    install(line);
  }
  install(PageRange::of(pages_.end, Pages{1}));
}

}  // namespace far::bench
