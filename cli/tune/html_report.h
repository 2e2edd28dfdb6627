#pragma once

#include "policies/tuning/trials.h"

namespace far::cli {

/// One page that needs no script and no other file. `verdict` is null for a profile alone.
std::string html_report(const tuning::Profile& profile, const tuning::Verdict* verdict,
                        const std::vector<std::string>& build_notes);

// What the report says, and the terminal too.
std::string describe_outcome(const tuning::Verdict& verdict);
/// A sentence for each object that short lines would suit.
std::vector<std::string> describe_rows(const tuning::Profile& profile);
std::string describe_times(const tuning::Round& round);
std::string command_line(const std::vector<std::string>& words);

}  // namespace far::cli
