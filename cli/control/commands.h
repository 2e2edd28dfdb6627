#pragma once

#include "cli/control_options.h"
#include "cli/size_options.h"

/// Each returns an exit status, or throws Error.
namespace far::cli {

int status(const ControlOptions& options);
int top(const ControlOptions& options);
int set(const ControlOptions& options);
int size(const SizeOptions& options);
int recall(const ControlOptions& options);
int core(const ControlOptions& options);
int drain(const ControlOptions& options);
int share(const ControlOptions& options);
int certs(const ControlOptions& options);
int doctor(const ControlOptions& options);

}  // namespace far::cli
