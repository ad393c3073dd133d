#pragma once

#include "statistics/distribution.hpp"
#include "statistics/row_distribution.hpp"

namespace countmix {

inline constexpr Index kSummed = 24;  // below this count, probabilities are added up from zero

// One tail as a sum of p(k), with p extended to real counts. Its first nine terms are added, and
// the rest are an integral over log k with Euler-Maclaurin's correction at the join.
class TailSum {
 public:
  // It is for the family before any wrapper.
  explicit TailSum(const RowDistribution& distribution)
      : distribution_(distribution), density_(distribution.unwrapped()), batch_(kPanelNodes) {}

  // P(Y = y) and the probability beyond it: above for side 1, below for side -1 (y >= kSummed).
  std::pair<double, double> operator()(double y, double eta, double omega, double side) {
    std::fill_n(batch_.omega, kPanelNodes, omega);
    std::fill_n(batch_.eta, kPanelNodes, eta);
    const double near = end_sum(y, side), at = terms_[0];
    const double join = y + side * kJoin, slope = join * (logs_[9] - logs_[8]) + side;
    if (logs_[8] < -690 || (slope < 0 && terms_[8] < 1e-10 * near / join)) return {at, near - at};
    const double spread =
        std::sqrt(distribution_.unwrapped_variance(splat(join), splat(omega))[0]) / join;
    double width = 1 / (std::abs(slope) / kDrop + 0.16 / spread), from = std::log(join);
    double total = near - at;
    for (int panel = 0; panel < 400; ++panel) {
      const double room = side > 0 ? kLogCeiling - from : from - std::log(kJoin);
      width = std::min({width, kWidest, room});
      const double part = integrate(from, side * width);
      const auto [low, high] = std::minmax_element(logs_, logs_ + kPanelNodes);
      const double drop = *high - *low;
      if (drop > 1.5 * kDrop && part > 1e-6 * total) {
        width *= std::max(0.25, kDrop / drop);
        continue;
      }
      total += part;
      if (width == room) return {at, total + (side > 0 ? 0 : end_sum(0, 1))};
      if (low == logs_ + kPanelNodes - 1 && !(terms_[kPanelNodes - 1] * width > 1e-7 * total))
        break;
      from += side * width;
      width *= std::min(2.0, kDrop / drop);
    }
    return {at, total};
  }

 private:
  static constexpr double kJoin = 8.5;
  static constexpr double kLogCeiling = 40.5;  // densities lose their accuracy past such counts
  static constexpr double kDrop = 20, kWidest = 3;  // what one panel resolves, in log p and log k

  // With t the batch's counts, fills in p(t), times t if `by_log`, and its log.
  void evaluate(bool by_log) {
    density_.evaluate(batch_, kPanelNodes, Depth::kValue);
    for (Index k = 0; k < kPanelNodes; k += kLanes) {
      const Pack value = load(batch_.value + k) + count_only_terms(density_, load(batch_.y + k)) +
                         (by_log ? load(batch_.log_y + k) : Pack{});
      store(logs_ + k, value);
      store(terms_ + k, exp(value));
    }
  }

  // The nine terms from `first` on, plus d/24 - 17 d^3/5760 + 367 d^5/967680 in central
  // differences d at the join.
  double end_sum(double first, double side) {
    double counts[kPanelNodes];
    for (Index k = 0; k < kPanelNodes; ++k) counts[k] = first + side * static_cast<double>(k);
    load_counts(counts, kPanelNodes, batch_);
    evaluate(false);
    const double a = terms_[9] - terms_[8], b = terms_[10] - terms_[7], c = terms_[11] - terms_[6];
    return sum(terms_, 9) + a / 24 - 17 * (b - 3 * a) / 5760 + 367 * (c - 5 * b + 10 * a) / 967680;
  }

  double integrate(double from, double step) {
    for (Index k = 0; k < kPanelNodes; k += kLanes) {
      const Pack log_count = from + step * load(&rule_.nodes[k]);
      store(batch_.log_y + k, log_count);
      store(batch_.y + k, exp(log_count));
    }
    evaluate(true);
    return std::abs(step) * dot_packs(terms_, rule_.weights.data(), kPanelNodes);
  }

  const PanelRule& rule_ = panel_rule();
  const RowDistribution& distribution_;
  const Density& density_;
  RowBatch batch_;
  double logs_[kPanelNodes], terms_[kPanelNodes];
};

}  // namespace countmix
