#pragma once

#include <map>

#include "base/mapping.h"
#include "transport/link.h"
#include "transport/rdma/verbs.h"

namespace far::transport::rdma {

/// What all of one driver's links share on one device. Its memory gives no remote access.
class Device {
 public:
  /// `holder` is from EventChannel::hold_device(). Throws Error.
  explicit Device(Connection holder)
      : holder_(std::move(holder)),
        domain_(make_domain(holder_->verbs)),
        channel_(make_completion_channel(holder_->verbs)),
        trial_(register_memory(domain_, trial_page_.bytes(), IBV_ACCESS_LOCAL_WRITE)) {}

  ibv_context* context() const { return domain_->context; }
  const Domain& domain() const { return domain_; }
  ibv_comp_channel* channel() const { return channel_.get(); }
  /// A page that holds nothing, to try a path with.
  const ibv_mr& trial() const { return *trial_; }

  /// Throws Error.
  void add_memory(std::span<std::byte> memory, Driver::Access access) {
    // The kernel refuses to pin a file's pages for writing.
    const unsigned flags = access == Driver::Access::target ? IBV_ACCESS_LOCAL_WRITE : 0;
    by_end_[end_of(memory)] = register_memory(domain_, memory, flags);
  }

  void remove_memory(std::span<std::byte> memory) { by_end_.erase(end_of(memory)); }

  /// The registration that holds `address`, or null.
  const ibv_mr* find(std::uintptr_t address) const {
    const auto found = by_end_.upper_bound(address);
    if (found == by_end_.end()) return nullptr;
    const ibv_mr* registration = found->second.get();
    return reinterpret_cast<std::uintptr_t>(registration->addr) <= address ? registration : nullptr;
  }

  /// Empties the channel, so that its descriptor is readable only for newer completions.
  void drain_notices() const {
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    while (ibv_get_cq_event(channel(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  }

 private:
  static std::uintptr_t end_of(std::span<std::byte> memory) {
    return reinterpret_cast<std::uintptr_t>(memory.data()) + memory.size();
  }

  Connection holder_;
  Domain domain_;
  CompletionChannel channel_;
  Mapping trial_page_ = Mapping::anonymous(Bytes{kPageSize});
  Registration trial_;
  std::map<std::uintptr_t, Registration> by_end_;
};

}  // namespace far::transport::rdma
