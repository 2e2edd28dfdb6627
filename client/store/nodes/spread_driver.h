#pragma once

#include <functional>

#include "client/store/movers.h"
#include "transport/link.h"

namespace far::store {

/// A driver whose links send each request through the mover that its RequestTag names. Each mover
/// has a driver from `make`, and connects when it is first needed. Until it has, or if it cannot,
/// the worker's own link serves. Throws what `make` throws.
std::unique_ptr<transport::Driver> spread_over(
    Movers& movers, const std::function<std::unique_ptr<transport::Driver>()>& make);

}  // namespace far::store
