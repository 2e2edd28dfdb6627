#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

namespace far {

/// The parts of the name that the kubelet gives to a pod's folder of logs.
struct PodLogs {
  std::string_view space;
  std::string_view name;
  std::string_view uid;

  /// Takes NAMESPACE_NAME_UID. Kubernetes allows no underscore in any of the three.
  static std::optional<PodLogs> parse(std::string_view folder) {
    if (std::ranges::count(folder, '_') != 2) return std::nullopt;
    const std::size_t first = folder.find('_');
    const std::size_t second = folder.rfind('_');
    const PodLogs parts{.space = folder.substr(0, first),
                        .name = folder.substr(first + 1, second - first - 1),
                        .uid = folder.substr(second + 1)};
    if (parts.space.empty() || parts.name.empty() || parts.uid.empty()) return std::nullopt;
    return parts;
  }

  /// Where the path of a container's cgroup names this pod, or npos. The kubelet's cgroupfs driver
  /// writes /podUID/, and its systemd driver -podUID.slice/, with underscores for the UID's dashes.
  std::size_t place_in(std::string_view cgroup) const {
    std::string escaped(uid);
    std::ranges::replace(escaped, '-', '_');
    return std::min(cgroup.find("/pod" + std::string(uid) + "/"),
                    cgroup.find("-pod" + escaped + ".slice/"));
  }
};

}  // namespace far
