#pragma once

#include "client/daemon/workers/conversation.h"
#include "client/daemon/workers/worker_pool.h"
#include "client/shared/catalog.h"
#include "proto/shim_regions.h"

namespace far::shared {

/// One connection of proto/shim_regions.h, from its request to its end.
class Session {
 public:
  Session(Conversation& talk, WorkerPool& pool, Catalog& catalog)
      : talk_(talk), caller_(talk.caller), pool_(pool), catalog_(catalog) {}

  void serve();
  static void refuse(const UntrustedSocket& socket, const Failure& failure);

 private:
  // Each throws Failure.
  void put();
  void get();
  void list();
  void remove();
  void open();
  void offer(Worker& worker, std::uint64_t ticket);

  std::string_view name() const;

  Conversation& talk_;
  Caller& caller_;
  WorkerPool& pool_;
  Catalog& catalog_;
  shim::RegionRequest request_;
  Asker asker_;
};

}  // namespace far::shared
