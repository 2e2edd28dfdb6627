#include "client/offload/service.h"

#include "base/log.h"
#include "client/offload/session.h"

namespace far::offload {

void Service::admit(Caller caller) {
  threads_.start(caller, [this](Conversation& talk) {
    try {
      const auto request = std::make_unique<shim::OffloadRequest>();
      if (!talk.take_request(*request)) return;
      Session(talk, *request, pool_.worker_of(request->token), runs_).serve();
    } catch (const std::exception& error) {
      log::debug("a loop of user {} stays local: {}", talk.caller.user, error.what());
    }
  });
}

}  // namespace far::offload
