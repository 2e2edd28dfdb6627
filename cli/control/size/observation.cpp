#include "cli/control/size/observation.h"

#include <algorithm>

namespace far::cli::sizing {

Observation::Observation(DaemonClient daemon, const std::string& job) : daemon_(std::move(daemon)) {
  request_.set_job(job);
  read();
  // Another job could take the name.
  request_.set_job(job_.id());
}

void Observation::read() { ask(false); }

void Observation::finish() { ask(true); }

void Observation::ask(bool is_last) {
  request_.set_last(is_last);
  const v1::SampleReply reply = daemon_.call(&Api::SampleJob, request_);
  if (reply.version() != Sample::kVersion) {
    throw Error("fard has samples of version {}, and far reads version {}; upgrade the older",
                reply.version(), Sample::kVersion);
  }
  if (request_.session() == 0) start_ = Clock::now();
  readings_.push_back(
      {std::chrono::duration<double>(Clock::now() - start_).count(), reply.waited_seconds()});
  request_.set_session(reply.session());

  const std::size_t known = samples_.size();
  const std::size_t count = reply.samples().size() / sizeof(Sample);
  samples_.resize(known + count);
  std::ranges::copy(std::as_bytes(std::span(reply.samples())).first(count * sizeof(Sample)),
                    std::as_writable_bytes(std::span(samples_).subspan(known)).begin());
  job_ = reply.job();
  peak_heap_ = Bytes{reply.peak_heap_bytes()};
}

void Observation::skip_first(double share) {
  const auto skipped = static_cast<double>(readings_.size() - 1) * share;
  readings_.erase(readings_.begin(), readings_.begin() + static_cast<std::ptrdiff_t>(skipped));
}

double Observation::own_seconds() const {
  // Even a job that does little but wait has work of its own.
  constexpr double kLeastShare = 0.02;
  const double seconds = counted().end - counted().start;
  const double waited = readings_.back().waited - readings_.front().waited;
  return std::max(seconds - waited, seconds * kLeastShare);
}

Bytes Observation::fixed() const {
  const Bytes beside = Bytes{job_.peak_resident_bytes()}.beyond(Bytes{job_.peak_local_bytes()});
  return std::max(beside, Bytes{job_.peak_unmovable_bytes()});
}

}  // namespace far::cli::sizing
