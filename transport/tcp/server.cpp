#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "transport/kinds.h"
#include "transport/spinner.h"
#include "transport/tcp/service.h"

namespace far::transport::tcp {
namespace {

/// splice has no MSG_NOSIGNAL.
void block_sigpipe() {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

/// Runs a Service on its own thread, and carries other threads' calls to it, so that serving a
/// request takes no lock.
class TcpServer final : public Server {
 public:
  explicit TcpServer(const ServerOptions& options)
      : service_(std::make_unique<Service>(ring_, options)),
        port_(service_->port()),
        doorbell_(require(Fd::of_call(::eventfd(0, EFD_CLOEXEC)), "make an eventfd")),
        thread_([this, spin = options.spin] { serve(Spinner(spin, Spinner::Role::node)); }) {}

  ~TcpServer() override {
    call([this](Service&) { stopping_ = true; });
  }

  std::uint16_t port() const override { return port_; }

  void open_session(std::uint64_t session, const Secret& secret, Tenant tenant) override {
    call([&](Service& service) { service.open_session(session, secret, tenant); });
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
  using ServiceCall = std::packaged_task<void(Service&)>;

  void call(std::function<void(Service&)> action) const {
    const std::scoped_lock lock(one_caller_);
    errand_ = ServiceCall(std::move(action));
    auto outcome = errand_.get_future();
    has_errand_ = true;
    ::eventfd_write(doorbell_.get(), 1);
    outcome.get();
  }

  void serve(Spinner spinner) {
    ::pthread_setname_np(::pthread_self(), "far-tcp");
    block_sigpipe();
    while (!stopping_) {
      bool worked = ring_.turn();
      const Instant now = Clock::now();
      worked = service_->scheduler().serve(now) || worked;
      if (now >= service_->next_deadline()) service_->expire(now);
      if (has_errand_) {
        ServiceCall call = std::move(errand_);
        has_errand_ = false;
        call(*service_);
      } else if (worked) {
        spinner.worked(now);
      } else if (!spinner.spin(now) && ring_.prepare_to_sleep()) {
        sleep_until(service_->next_deadline());
      }
    }
    // Calls are cancelled quickly only by the thread that submitted them.
    service_.reset();
  }

  void sleep_until(Instant deadline) const {
    std::array watched{pollfd{ring_.descriptor(), POLLIN}, pollfd{doorbell_.get(), POLLIN}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    ::poll(watched.data(), watched.size(),
           deadline == Instant::max() ? -1 : static_cast<int>(std::max(left, 0L)));
    eventfd_t rings = 0;
    if (watched[1].revents != 0) ::eventfd_read(doorbell_.get(), &rings);
  }

  Ring ring_;
  std::unique_ptr<Service> service_;
  std::uint16_t port_;
  Fd doorbell_;
  bool stopping_ = false;
  mutable std::mutex one_caller_;
  mutable ServiceCall errand_;
  mutable std::atomic<bool> has_errand_ = false;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Server> make_server(const ServerOptions& options) {
  return std::make_unique<TcpServer>(options);
}

}  // namespace far::transport::tcp
