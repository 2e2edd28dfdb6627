#pragma once

#include <string>
#include <vector>

#include "base/safeguards.h"
#include "proto/shim_messages.h"

/// For the commands of far that start `far run` on a fard which they have chosen.
namespace far::cli::nested_run {

/// Removes what would lead `far run` away from that fard, or to another job or config.
void clear_environment();
void add_encryption(std::vector<std::string>& flags, Encryption encryption);
/// `hello` names the nodes that the job brings, if any.
std::vector<std::string> words(const std::string& socket, const shim::Hello& hello,
                               const std::vector<std::string>& flags,
                               const std::vector<std::string>& command);

}  // namespace far::cli::nested_run
