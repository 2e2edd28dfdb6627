#include <poll.h>
#include <pthread.h>

#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "transport/kinds.h"
#include "transport/spinner.h"
#include "transport/tcp/service.h"

namespace far::transport::tcp {
namespace {

void sleep_until_readable(int descriptor, Instant deadline) {
  pollfd watched{.fd = descriptor, .events = POLLIN};
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  ::poll(&watched, 1, deadline == Instant::max() ? -1 : static_cast<int>(std::max(left, 0L)));
}

/// Runs a Service on its own thread, and carries other threads' calls to it, so that serving a
/// request takes no lock.
class TcpServer final : public Server {
 public:
  explicit TcpServer(const ServerOptions& options) {
    std::promise<void> started;
    auto outcome = started.get_future();
    thread_ = std::jthread([this, options, promise = std::move(started)]() mutable {
      ::pthread_setname_np(::pthread_self(), "far-tcp");
      try {
        ring_.emplace();
        port_ = service_.emplace(*ring_, options).port();
      } catch (...) {
        service_.reset();
        return promise.set_exception(std::current_exception());
      }
      promise.set_value();
      serve(*ring_, *service_, Spinner(options.spin));
      service_.reset();
    });
    outcome.get();
  }

  ~TcpServer() override {
    call([this](Service&) { stopping_ = true; });
  }

  std::uint16_t port() const override { return port_; }

  void open_session(std::uint64_t session, const Secret& secret) override {
    call([&](Service& service) { service.open_session(session, secret); });
  }

  void close_session(std::uint64_t session) override {
    call([&](Service& service) { service.close_session(session); });
  }

  SlabKey expose(std::uint64_t session, std::uint64_t slab, std::span<std::byte> memory) override {
    call([&](Service& service) { service.expose(session, slab, memory); });
    return {.id = slab};
  }

  void withdraw(std::uint64_t session, std::uint64_t slab) override {
    call([&](Service& service) { service.withdraw(session, slab); });
  }

  Traffic traffic() const override {
    Traffic traffic;
    call([&](Service& service) { traffic = service.traffic(); });
    return traffic;
  }

 private:
  using Errand = std::packaged_task<void(Service&)>;

  void call(std::function<void(Service&)> action) const {
    const std::scoped_lock lock(one_caller_);
    errand_ = Errand(std::move(action));
    auto outcome = errand_.get_future();
    has_errand_ = true;
    ring_->wake();  // NOLINT(bugprone-unchecked-optional-access): the constructor waited for it
    outcome.get();
  }

  void serve(Ring& ring, Service& service, Spinner spinner) {
    while (!stopping_) {
      const bool worked = ring.turn();
      const Instant now = Clock::now();
      if (now >= service.next_deadline()) service.expire(now);
      if (has_errand_) {
        Errand errand = std::move(errand_);
        has_errand_ = false;
        errand(service);
      } else if (worked) {
        spinner.worked(now);
      } else if (!spinner.spin(now) && ring.prepare_to_sleep() && !has_errand_) {
        sleep_until_readable(ring.descriptor(), service.next_deadline());
      }
    }
  }

  std::optional<Ring> ring_;
  std::optional<Service> service_;
  std::uint16_t port_ = 0;
  bool stopping_ = false;
  mutable std::mutex one_caller_;
  mutable Errand errand_;
  mutable std::atomic<bool> has_errand_ = false;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Server> make_server(const ServerOptions& options) {
  return std::make_unique<TcpServer>(options);
}

}  // namespace far::transport::tcp
