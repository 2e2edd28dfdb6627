#pragma once

#include <stdexcept>
#include <string>

namespace far::memnode {

/// Why a host's request was not granted.
class Refusal : public std::runtime_error {
 public:
  enum class Cause {
    malformed,
    unknown_session,
    not_allowed,
    no_room,
    no_rdma,
    absent,
    taken,
    failed
  };

  Refusal(Cause cause, const std::string& text) : std::runtime_error(text), cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

}  // namespace far::memnode
