#include <random>

#include "base/mailbox.h"
#include "client/store/mover_threads.h"
#include "client/store/nodes/grpc_control.h"
#include "client/store/store.h"

namespace far {

std::unique_ptr<NodeStore> open_store(const StoreOptions& options) {
  const auto random = [device = std::make_shared<std::random_device>("/dev/urandom")] {
    return std::uniform_int_distribution<std::uint64_t>()(*device);
  };
  auto opened = std::make_unique<store::Store>(
      options, store::Environment{.control = store::make_grpc_control(options),
                                  .make_driver = transport::make_driver,
                                  .movers = store::start_movers(options.movers, options.mover_spin),
                                  .random = random,
                                  .now = Clock::now()});
  const Instant limit = Clock::now() + options.open_timeout;
  opened->poll(Clock::now(), {});
  while (opened->is_starting() && Clock::now() < limit) {
    if (opened->prepare_to_sleep()) {
      sleep_on(opened->descriptors(), std::min(limit, opened->next_deadline()));
    }
    opened->poll(Clock::now(), {});
  }
  return opened;
}

}  // namespace far
