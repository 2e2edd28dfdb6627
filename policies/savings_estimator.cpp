#include "policies/savings_estimator.h"

#include <utility>

namespace far {

void SavingsEstimator::end_epoch(Duration length) {
  constexpr double kNewWeight = 0.4;
  const double seconds = std::chrono::duration<double>(length).count();
  for (std::size_t step = 0; step < kSteps; ++step) {
    const double rate = static_cast<double>(std::exchange(counted_[step], 0)) / seconds;
    rates_[step] += (rate - rates_[step]) * kNewWeight;
  }
}

double SavingsEstimator::worth() const {
  double saved = 0;
  double best = 0;
  for (std::size_t step = 0; step < kSteps; ++step) {
    saved += rates_[step];
    best = std::max(best, saved / static_cast<double>(kLeastStep.count << step));
  }
  return best;
}

}  // namespace far
