#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "policies/pod.h"

namespace far {

/// What Kubernetes calls a pod. Both are empty if that is not known.
struct PodName {
  std::string space;
  std::string name;
};

/// Names pods by two things that only the kubelet can write: a pod's cgroup has its UID, and its
/// folder of logs is called NAMESPACE_NAME_UID.
///
/// All that it knows is in a folder of links, one from each Pod to its logs. So that outlives fard,
/// and any thread may find() while one other learns.
class PodNames {
 public:
  /// With no `logs`, it learns nothing. Throws if it cannot use either folder.
  PodNames(std::filesystem::path logs, std::filesystem::path links);

  /// `socket`'s peer runs in `pod`. A failure only leaves the pod without a name.
  void learn(Pod pod, const Fd& socket);
  PodName find(Pod pod) const;

 private:
  std::filesystem::path link_of(Pod pod) const;
  /// Empty if that cgroup is in no pod.
  std::filesystem::path logs_of(std::string_view cgroup) const;
  void forget_deleted_pods();

  std::filesystem::path logs_;
  std::filesystem::path links_;
};

}  // namespace far
