#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/pager/jobs/job.h"
#include "client/pager/jobs/secrets.h"

namespace far {

/// Which worker has the job that a key admits to. Any thread may use it.
class JobKeys {
 public:
  /// The job stays listed until it closes.
  void list(Job& job, std::size_t worker) {
    auto& listing = job.state<std::shared_ptr<const Listing>>();
    if (listing) return;
    listing = std::make_shared<const Listing>(
        Listing{.key = job.record.hello.key, .name = job.name, .worker = worker});
    const std::scoped_lock lock(mutex_);
    std::erase_if(listings_, [](const auto& known) { return known.expired(); });
    listings_.push_back(listing);
  }

  std::optional<std::size_t> find(const shim::Hello& hello) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& known : listings_) {
      const auto listing = known.lock();
      if (listing && is_admitted(hello, listing->key, listing->name)) return listing->worker;
    }
    return std::nullopt;
  }

 private:
  struct Listing {
    shim::Token key;
    std::string name;
    std::size_t worker;
  };

  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<const Listing>> listings_;
};

}  // namespace far
