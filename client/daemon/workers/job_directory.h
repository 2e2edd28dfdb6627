#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace far {

/// Which worker has each job. All the processes of a job share one, so a miss takes no lock.
class JobDirectory {
 public:
  explicit JobDirectory(std::size_t workers) : loads_(workers) {}

  /// The worker of the job with this name, or else the one with the least to do.
  std::size_t route(std::uint32_t user, const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto idlest = static_cast<std::size_t>(std::ranges::min_element(loads_) - loads_.begin());
    Entry& entry = name.empty() ? unnamed_ = {idlest}
                                : named_.try_emplace({user, name}, Entry{idlest}).first->second;
    ++entry.on_the_way;
    ++loads_[entry.worker];
    return entry.worker;
  }

  /// The worker has dealt with a Hello that route() sent it.
  void arrived(std::uint32_t user, const std::string& name) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = named_.find({user, name}); found != named_.end()) {
      --found->second.on_the_way;
    }
  }

  /// Replaces what is known of a worker with the jobs that it has now.
  void update(std::size_t worker, const std::vector<std::pair<std::uint32_t, std::string>>& jobs) {
    const std::scoped_lock lock(mutex_);
    loads_[worker] = jobs.size();
    std::erase_if(named_, [&](const auto& job) {
      return job.second.worker == worker && job.second.on_the_way == 0;
    });
    for (const auto& job : jobs) {
      if (!job.second.empty()) named_.try_emplace(job, Entry{worker});
    }
  }

 private:
  struct Entry {
    std::size_t worker = 0;
    std::size_t on_the_way = 0;
  };

  std::mutex mutex_;
  std::map<std::pair<std::uint32_t, std::string>, Entry> named_;
  Entry unnamed_;
  std::vector<std::size_t> loads_;
};

}  // namespace far
