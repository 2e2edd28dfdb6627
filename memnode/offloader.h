#pragma once

#include <atomic>
#include <condition_variable>
#include <list>

#include "base/mapping.h"
#include "memnode/lease_table.h"
#include "memnode/run_request.h"

namespace far::memnode {

/// Serves Node.Run: decrypts a call's pages into a file of their own, and runs its code on them in
/// a sandbox. Any thread may call it.
class Offloader {
 public:
  struct Options {
    void declare(Flags& flags);

    bool is_allowed = false;
    /// For the pages of all the calls that are under way.
    Bytes memory = gib(1);
    int seconds = 10;
  };

  /// Throws Error if it is allowed, and its sandbox does not work.
  Offloader(const Options& options, LeaseTable& leases);

  std::uint32_t runners() const { return runners_; }
  /// Returns the outcomes. Throws Refusal, also once the call is no longer `wanted`.
  std::string run(const Credentials& caller, const v1::RunRequest& message,
                  const std::function<bool()>& wanted);
  /// Wipes what no call has used since the last time.
  void age();

  std::uint64_t runs() const { return runs_; }
  std::uint64_t failures() const { return failures_; }

 private:
  /// The file for one call's pages.
  struct Scratch {
    Fd file;
    Mapping mapping;
    bool is_taken = false;
    std::uint64_t idle_ages = 0;
    Bytes backed;

    /// Gives its start memory. Throws Error.
    void back(Bytes wanted);
    Bytes size() const { return Bytes{mapping.bytes().size()}; }
  };

  std::shared_ptr<Scratch> take_scratch(Bytes size, const std::function<bool()>& wanted);
  Scratch* find_or_make(Bytes size);
  void check_sandbox();

  Options options_;
  LeaseTable& leases_;
  std::uint32_t runners_;
  std::filesystem::path program_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::list<Scratch> scratches_;
  std::size_t waiting_ = 0;
  std::atomic<std::uint64_t> runs_ = 0;
  std::atomic<std::uint64_t> failures_ = 0;
};

}  // namespace far::memnode
