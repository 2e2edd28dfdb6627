#include <pthread.h>

#include <csignal>
#include <functional>
#include <future>
#include <thread>

#include "base/mailbox.h"
#include "base/service.h"
#include "transport/kinds.h"
#include "transport/precedence.h"
#include "transport/spinner.h"
#include "transport/tcp/service.h"

namespace far::transport::tcp {
namespace {

/// Runs a Service on its own thread, and carries other threads' calls to it, so that serving a
/// request takes no lock.
class TcpServer final : public Server {
 public:
  explicit TcpServer(const ServerOptions& options)
      : service_(std::make_unique<Service>(ring_, options)),
        port_(service_->port()),
        thread_([this, spin = options.spin] { serve(Spinner(spin, Spinner::Role::node)); }) {}

  ~TcpServer() override {
    call([this](Service&) { stopping_ = true; });
  }

  std::uint16_t port() const override { return port_; }

  void open_session(std::uint64_t session, const Secret& secret, Tenant tenant) override {
    call([&](Service& service) { service.open_session(session, secret, tenant); });
  }

  void cut_off_below(std::uint64_t session, std::uint64_t epoch) override {
    call([&](Service& service) { service.cut_off_below(session, epoch); });
  }

  void close_session(std::uint64_t session) override {
    call([&](Service& service) { service.close_session(session); });
  }

  SlabKey expose(std::uint64_t session, std::uint64_t slab, std::span<std::byte> memory,
                 Rights rights) override {
    call([&](Service& service) { service.expose(session, slab, memory, rights); });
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
    ServiceCall task(std::move(action));
    auto outcome = task.get_future();
    calls_.post(std::move(task));
    outcome.get();
  }

  void serve(Spinner spinner) {
    ::pthread_setname_np(::pthread_self(), "far-tcp");
    // splice has no MSG_NOSIGNAL.
    mask_signals(SIG_BLOCK, {SIGPIPE});
    Precedence precedence;
    while (!stopping_) {
      bool worked = ring_.turn();
      const Instant now = Clock::now();
      precedence.follow(spinner.is_resting(now), now);
      worked = service_->scheduler().serve(now) || worked;
      if (now >= service_->next_deadline()) service_->expire(now);
      if (calls_.has_messages()) {
        for (ServiceCall& task : calls_.take()) task(*service_);
      } else if (worked) {
        spinner.worked(now);
      } else if ((service_->is_streaming() || !spinner.spin(now)) && ring_.prepare_to_sleep()) {
        sleep_on(std::array{ring_.descriptor(), calls_.descriptor()}, service_->next_deadline());
      }
    }
    // Calls are cancelled quickly only by the thread that submitted them.
    service_.reset();
  }

  Ring ring_;
  std::unique_ptr<Service> service_;
  std::uint16_t port_;
  bool stopping_ = false;
  mutable Mailbox<ServiceCall> calls_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Server> make_server(const ServerOptions& options) {
  return std::make_unique<TcpServer>(options);
}

}  // namespace far::transport::tcp
