#pragma once

#include <memory>

#include "base/clock.h"
#include "client/store/movers.h"

namespace far::store {

/// Starts real threads, each of which polls for up to `spin` before it sleeps.
std::unique_ptr<Movers> start_movers(std::size_t count, Duration spin);

}  // namespace far::store
