#pragma once

#include "base/mailbox.h"
#include "tests/store/store_user.h"

namespace far::testing {

/// With real nodes, transports and time.
class RealStoreUser : public StoreUser {
 public:
  Instant now() const override { return Clock::now(); }

 private:
  std::unique_ptr<NodeStore> open() override { return open_store(options); }
  void sleep_until(Instant deadline) override { sleep_on(store->descriptors(), deadline); }
};

}  // namespace far::testing
