#pragma once

#include "proto/manifest.h"

/// Who may read a region, as people write it: with commas between.
namespace far::shared {

/// Throws Error.
void read_readers(std::string_view hosts, std::string_view users, v1::Manifest& manifest);
std::string hosts_text(const v1::Manifest& manifest);
std::string users_text(const v1::Manifest& manifest);

}  // namespace far::shared
