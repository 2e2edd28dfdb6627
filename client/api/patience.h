#pragma once

#include <fmt/format.h>

#include "client/api/control.h"

namespace far::api {

inline constexpr std::chrono::seconds kPatience{5};

/// The work may still run after this gives up, so it must own all that it refers to.
template <typename Answer>
Answer await(std::future<Answer> answer) {
  if (answer.wait_for(kPatience) == std::future_status::ready) return answer.get();
  throw Refusal(Refusal::Kind::unavailable,
                fmt::format("a worker of fard gave no answer in {} s, and may yet do what was "
                            "asked; see fard's log",
                            kPatience.count()));
}

inline Worker& responsive(Worker& worker) {
  if (!worker.is_swamped()) return worker;
  throw Refusal(Refusal::Kind::unavailable,
                "a worker of fard has stopped answering; see fard's log");
}

}  // namespace far::api
