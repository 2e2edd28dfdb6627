#pragma once

#include "proto/shim_messages.h"

/// The notes that far-cc leaves in a program and its libraries.
namespace far::shim::compiled_notes {

/// For the thread that starts to attach: it may hold the loader's lock, so no other could take
/// that.
void read();
/// The shortest line that any asks for, and the most ways.
WantedLines wanted_lines();

}  // namespace far::shim::compiled_notes
