#pragma once

#include "cli/tune/builder.h"
#include "cli/tune/rounds.h"

namespace far::cli {

struct KeptBuild {
  Tuned tuned;
  /// Sentences on which build it is, why, and how to make it again.
  std::vector<std::string> notes;
};

/// With the plain build in place and tuned, builds and tunes the compiled one, and leaves the
/// better in place. Throws what Builder and Testbed throw.
KeptBuild try_compiled_build(const TuneOptions& options, const Testbed& testbed, Builder& builder,
                             const Tuned& plain);

}  // namespace far::cli
