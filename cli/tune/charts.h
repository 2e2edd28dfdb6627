#pragma once

#include "policies/tuning/plan.h"

/// The report's figures, as inline SVG that its style sheet colours.
namespace far::cli {

/// Text that stays text, in an element or in a quoted attribute.
std::string html_text(std::string_view text);

std::string miss_ratio_chart(const tuning::Profile& profile, std::size_t object);
/// When each of the first `objects` is alive and in use, under a row of the plan's phases.
std::string timeline_chart(const tuning::Profile& profile, std::size_t objects,
                           const tuning::Plan& plan);
std::string time_chart(double before, double after);

}  // namespace far::cli
