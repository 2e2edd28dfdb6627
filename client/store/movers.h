#pragma once

#include <cstdint>
#include <functional>

namespace far {

/// Numbered from one. Work for `none` is done by the thread that owns the tables.
enum class Mover : std::uint8_t { none = 0 };

/// Threads that move bytes for one worker: through its sockets, its ciphers and UFFDIO_COPY. They
/// touch no table. Unless it says otherwise, only the worker may make a call.
class Movers {
 public:
  /// A node takes only so many connections from a worker.
  static constexpr std::size_t kMost = 8;

  /// Work that goes to a mover and comes back. It must stay in place until then.
  class Chore {
   public:
    virtual ~Chore() = default;
    /// On the mover. Returns false if it goes on, in which case the mover calls report() later.
    virtual bool run() = 0;
    /// On the worker, in poll().
    virtual void finish() = 0;

    /// The link of whichever queue holds it.
    Chore* next = nullptr;
  };

  /// Connections that a mover keeps going between its chores.
  class Sockets {
   public:
    virtual ~Sockets() = default;
    /// Returns whether anything happened.
    virtual bool poll() = 0;
    /// Returns false if poll() has work already. Otherwise descriptor() shows when it has.
    virtual bool prepare_to_sleep() = 0;
    virtual int descriptor() const = 0;
  };

  virtual ~Movers() = default;

  virtual std::size_t count() const = 0;
  /// Spreads work evenly by any number that differs among its parts. `none` if there are no movers.
  Mover pick(std::size_t number) const {
    return count() == 0 ? Mover::none : static_cast<Mover>(1 + number % count());
  }

  /// Each mover runs its chores in order.
  virtual void post(Mover mover, Chore& chore) = 0;
  /// Runs `action` on the mover after all that was posted, and waits for it. Passes on what it
  /// throws.
  virtual void call(Mover mover, const std::function<void()>& action) = 0;

  // These two are called on the mover.
  virtual void report(Chore& chore) = 0;
  virtual void tend(Mover mover, Sockets* sockets) = 0;

  /// Starts what was posted, and finishes what has come back.
  virtual void poll() = 0;
  /// Whether any chore has yet to be finished.
  virtual bool busy() const = 0;
  /// Returns false if poll() has work already. Otherwise descriptor() shows when it has.
  virtual bool prepare_to_sleep() = 0;
  virtual int descriptor() const = 0;
};

}  // namespace far
