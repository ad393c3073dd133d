// When the passes of expectation propagation may stop, and how much they must be damped. Distances
// are in posterior sds, over all the sites together, and arrive as their squares.
#pragma once

#include <algorithm>
#include <cmath>

namespace countmix {

class Convergence {
 public:
  // `follows_step` says that the passes start from the fixed point of an earlier theta.
  Convergence(double tolerance, bool follows_step)
      : tolerance_(tolerance), follows_step_(follows_step) {}

  // False once a long run of passes has failed to halve the distance.
  bool is_making_progress() const { return passes_ - last_halved_ < kPatience; }

  // Takes how far the means moved before the pass.
  void begin_pass(double squared_move) {
    if (passes_++ > 0) return;
    const double move = std::sqrt(squared_move);
    expected_ = kUsualRate * move;
    // After a long step in theta, the optimiser needs the gradient only to a share of its change.
    constexpr double kLongMove = 1, kShareOfMove = 1e-3, kLoosest = 0.1;
    if (follows_step_ && move > kLongMove)
      tolerance_ = std::max(tolerance_, std::min(kShareOfMove * move, kLoosest));
  }

  // Whether the coming pass is so far from the fixed point that a rough rule serves as well.
  bool is_far() const { return expected_ > kFarDistance; }
  // The share of each site's change that the pass should make.
  double step() const { return step_; }
  double tolerance() const { return tolerance_; }

  // What is left after a pass has made its changes is smaller than they were, by the rate.
  bool sites_match(double squared_distance) {
    const double distance = std::sqrt(squared_distance);
    const bool rule_sufficed = !is_far() || tolerance_ > kRoughTolerance;
    rate_ = passes_ == 1 ? kFirstRate : std::clamp(distance / expected_, kUsualRate, 1.0);
    if (passes_ > 1) adapt_step();
    if (distance < nearest_ / 2) {
      nearest_ = distance;
      last_halved_ = passes_;
    }
    expected_ = distance;
    return rule_sufficed && rate_ * distance < tolerance_;
  }

  // The means gather many sites' changes, so they may move a few times as far.
  bool means_match(double squared_move) const {
    return rate_ * std::sqrt(squared_move) < 3 * tolerance_;
  }

 private:
  // Slow progress at a full step is a swing between two states, which half a step ends.
  void adapt_step() {
    constexpr double kSlowRate = 0.6, kAfterSwing = 0.6;
    constexpr double kDamping = 0.7, kRecovery = 1.1, kLeastStep = 0.05;
    if (rate_ > kSlowRate) longest_step_ = kAfterSwing;
    step_ = std::clamp(step_ * (rate_ == 1 ? kDamping : kRecovery), kLeastStep, longest_step_);
  }

  static constexpr int kPatience = 20;
  static constexpr double kUsualRate = 0.1, kFirstRate = 0.2;
  static constexpr double kFarDistance = 0.3, kRoughTolerance = 3e-3;

  double tolerance_;
  const bool follows_step_;
  double step_ = 1, longest_step_ = 1, rate_ = 1, expected_ = 0, nearest_ = INFINITY;
  int passes_ = 0, last_halved_ = 0;
};

}  // namespace countmix
