#include "client/pager/job.h"

namespace far {

Job::Job(std::uint32_t record_index, const JobRecord& record)
    : index(record_index),
      user(record.user),
      name(record.hello.job.view()),
      command(record.hello.command.view()) {
  const shim::Hello& hello = record.hello;
  JobConfig config =
      parse_job_config(hello.config.view(), hello.config_name.view(), {.given = hello.local});
  budget = config.local;

  Share& common = shares.emplace_back(Share{.limit = budget});
  for (const SectionConfig& section : config.sections) {
    common.limit = common.limit.beyond(section.size.value_or(Pages{}));
  }
  for (const SectionConfig& section : config.sections) {
    Share& share = section.size ? shares.emplace_back(Share{.limit = *section.size}) : common;
    sections.push_back(
        {.config = section, .share = &share, .cache = make_line_cache(section, share.limit)});
  }
}

Pages Job::used() const {
  Pages total;
  for (const Share& share : shares) total += share.used;
  return total;
}

}  // namespace far
