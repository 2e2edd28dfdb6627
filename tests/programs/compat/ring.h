#pragma once

#include <liburing.h>

#include "tests/programs/compat/calls.h"
#include "tests/programs/compat/expect.h"

namespace far::compat {

/// An io_uring that does one whole transfer at a time, at the start of a file.
class Ring {
 public:
  Ring() { EXPECT(io_uring_queue_init(1, &ring_, 0) == 0); }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { io_uring_queue_exit(&ring_); }

  void pin(Memory buffer) {
    const iovec vector{buffer.data(), buffer.size()};
    EXPECT(io_uring_register_buffers(&ring_, &vector, 1) == 0);
  }
  void unpin() { EXPECT(io_uring_unregister_buffers(&ring_) == 0); }

  void read(int file, Memory target) { transfer(IORING_OP_READ, file, target); }
  void read_pinned(int file, Memory target) { transfer(IORING_OP_READ_FIXED, file, target); }
  void write_pinned(int file, Memory source) { transfer(IORING_OP_WRITE_FIXED, file, source); }

 private:
  void transfer(int operation, int file, Memory buffer) {
    io_uring_prep_rw(operation, io_uring_get_sqe(&ring_), file, buffer.data(), buffer.size(), 0);
    EXPECT(io_uring_submit(&ring_) == 1);
    io_uring_cqe* completion = nullptr;
    EXPECT(io_uring_wait_cqe(&ring_, &completion) == 0);
    EXPECT(completion->res == std::ssize(buffer));
    io_uring_cqe_seen(&ring_, completion);
  }

  io_uring ring_{};
};

}  // namespace far::compat
