#include "fitting/profile.hpp"

#include "fitting/search.hpp"
#include "optimiser/maximise.hpp"

namespace countmix {
namespace {

class Penalised final : public ForwardingObjective {
 public:
  Penalised(Objective& inner, Quantity working, double target, double stiffness)
      : ForwardingObjective(inner),
        map_(std::move(working.map)),
        is_length_(working.is_length),
        target_(target),
        stiffness_(stiffness) {}

  double quantity(const Vector& theta) const {
    const Vector image = map_ * theta;
    return is_length_ ? image.norm() : image[0];
  }

  double penalty(const Vector& theta) const {
    return 0.5 * stiffness_ * std::pow(quantity(theta) - target_, 2);
  }

  Sums evaluate(const Vector& theta) override {
    Sums sums = inner_.evaluate(theta);
    sums.value -= penalty(theta);
    sums.gradient -= stiffness_ * (quantity(theta) - target_) * slope(theta);
    return sums;
  }

  // With A the map and u the slope of g, the penalty's Hessian is k (c A'A + (1 - c) u u'), where
  // c is 1 - target / g for a length and 0 otherwise.
  void add_hessian(const Vector& theta, Sums& sums) override {
    inner_.add_hessian(theta, sums);
    const double g = quantity(theta), c = !is_length_ ? 0 : g > 0 ? 1 - target_ / g : 1;
    const Vector u = slope(theta);
    std::vector<Index> involved;
    for (Index i = 0; i < theta.size(); ++i) {
      if (map_.col(i).isZero(0)) continue;
      involved.push_back(i);
      for (const Index j : involved) {
        (i == j ? sums.hessian.on_diagonal(i) : sums.hessian.lower(i, j)) -=
            stiffness_ * (c * map_.col(i).dot(map_.col(j)) + (1 - c) * u[i] * u[j]);
      }
    }
  }

 private:
  Vector slope(const Vector& theta) const {
    if (!is_length_) return map_.row(0);
    const Vector direction = (map_ * theta).normalized();
    return map_.transpose() * direction;
  }

  const Matrix map_;
  const bool is_length_;
  const double target_, stiffness_;
};

// Zero is a stationary point of a loading, so an effect that has vanished could never come back.
void revive_loadings(const Layout& layout, Vector& theta) {
  constexpr double kVanished = 1e-3, kRevived = 0.05;
  for (Index j = layout.first_loading; j < layout.size; ++j) {
    const Loading& loading = layout.loadings[j - layout.first_loading];
    if (loading.row == loading.column && std::abs(theta[j]) < kVanished) theta[j] = kRevived;
  }
}

}  // namespace

Profile::Profile(const Rows& rows, const Settings& settings, Workers& workers)
    : prepared_(prepare(rows, settings, workers)) {
  const Problem& problem = prepared_.problem;
  const Solution solution = search(problem, workers);
  loglik_ = solution.maximum.sums.value;
  summit_ = problem.embed(solution.problem, solution.maximum.theta);
  if (problem.rows.inflated() && !solution.problem.rows.inflated())
    summit_ = problem.with_zero_logit(summit_, -30);
}

ProfilePoint Profile::toward(const Quantity& quantity, double target, double stiffness,
                             Vector start, Workers& workers) const {
  const Problem& problem = prepared_.problem;
  const auto likelihood = make_likelihood(problem.rows, problem.settings, workers);
  Penalised objective(*likelihood, {quantity.map * prepared_.to_user, quantity.is_length}, target,
                      stiffness);
  const auto climb = [&](const Vector& from) {
    return maximise(objective, from, problem.constraints(), {1e-8, false});
  };
  revive_loadings(problem.layout(), start);
  Maximum best = climb(start);
  // The likelihood is flat where extra zeros have vanished, so they too are offered a way back.
  if (problem.zero_constant.size() > 0) {
    Maximum other = climb(problem.with_zero_logit(best.theta, -2));
    if (other.sums.value > best.sums.value + (best.converged ? 1e-7 : -1e-7))
      best = std::move(other);
  }
  return {objective.quantity(best.theta), best.sums.value + objective.penalty(best.theta),
          best.theta, best.converged};
}

}  // namespace countmix
