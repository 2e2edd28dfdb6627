#pragma once

#include "client/shared/survey.h"

/// Moves the parts of regions over the nodes' control plane. Each call throws Failure.
namespace far::shared {

// These try one copy after another, and have the node of a wrong one check it.
std::string read_part(const Survey& survey, const Region& region, std::uint32_t part,
                      const Asker& asker);
std::vector<Tag> read_tags(const Survey& survey, const Region& region, std::uint32_t part,
                           const Asker& asker);
/// The part's share of the region's content.
std::string read_plain(const Survey& survey, const Region& region, std::uint32_t part,
                       const Asker& asker);

void write_to_part(const NodeClient& node, const std::string& id, std::uint32_t part, Bytes offset,
                   std::string_view bytes);

}  // namespace far::shared
