#include <random>

#include "tests/sizing/sampled_job.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr PageNumber kBase{1U << 30U};

void rest(SampledJob& job, Duration time) {
  for (const Instant end = job.now + time; job.now < end;) job.pass(3ms);
}

TEST_CASE("a heap of any size has a few hundred samples, spread evenly") {
  const Pages size = to_pages(mib(GENERATE(20, 700, 300'000)));
  SampledJob job;
  for (Pages done; done < size; done += kChunkPages)
    job.fill(PageRange::of(kBase + done, kChunkPages));
  rest(job, 1s);
  CHECK(job.away.size() >= 250);
  CHECK(job.away.size() <= 512);
  const auto in_first_tenth =
      std::distance(job.away.begin(), job.away.lower_bound(kBase + size / 10));
  CHECK(in_first_tenth == Approx(job.away.size() / 10.0).margin(3));
}

TEST_CASE("samples cost a job that uses every page at once a tenth of its time") {
  const PageRange heap = PageRange::of(kBase, Pages{8192});
  SampledJob job;
  job.fill(heap);
  std::mt19937 random(1);
  while (job.seconds() < 1) job.touch(kBase + Pages{random() % heap.size().count}, 500ns);
  // Each takes about 50 µs in all.
  CHECK(job.waited / SampledJob::kWait > 1000);
  CHECK(job.waited / SampledJob::kWait < 2100);
}

TEST_CASE("the log of a long run grows ever more slowly, however much the job allocates") {
  SampledJob job;
  job.fill(PageRange::of(kBase, Pages{2048}));
  const PageRange block = PageRange::of(kBase + Pages{4096}, Pages{2048});
  const auto log_of = [&](Duration time) {
    for (const Instant end = job.now + time; job.now < end; job.pass(3ms)) {
      job.fill(block);
      job.free(block);
    }
    return job.sampler.take_log().size();
  };
  const std::size_t early = log_of(20s);
  log_of(160s);
  CHECK(log_of(20s) < early / 4);
}

TEST_CASE("samples follow their pages through a remap, and end with them") {
  const PageRange source = PageRange::of(kBase, Pages{4096});
  const PageRange target = PageRange::of(kBase + Pages{77'777}, source.size());
  SampledJob job;
  job.fill(source);
  job.sampler.on_event(SampledJob::kProcess, SampledJob::Traced::moved, source, target.first.index,
                       job.now);
  job.free(source);
  rest(job, 1s);
  CHECK(job.away.size() == 256);
  CHECK(std::ranges::all_of(job.away, [&](PageNumber page) { return target.contains(page); }));
  CHECK(std::ranges::count(job.sampler.take_log(), Sample::Kind::freed, &Sample::kind) == 0);

  job.free(target);
  rest(job, 1s);
  CHECK(job.away.empty());
  CHECK(std::ranges::count(job.sampler.take_log(), Sample::Kind::freed, &Sample::kind) == 256);
}

}  // namespace
}  // namespace far
