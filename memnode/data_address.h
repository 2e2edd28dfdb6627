#pragma once

#include <string>

namespace far::memnode {

/// The numeric address that --data-address stands for. `name` is an interface's, a host's, or an
/// address. Throws Error, also for an address that no host could be told to use.
std::string find_data_address(const std::string& name);

}  // namespace far::memnode
