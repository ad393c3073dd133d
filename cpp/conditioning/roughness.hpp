// The penalty that keeps a model's curves smooth: the sum of lambda_j w_c theta_c^2 / 2 over each
// curve j and its columns c. It is a normal prior on those coefficients.
#pragma once

#include "integration/choice.hpp"

namespace countmix {

class Roughness {
 public:
  struct Curve {
    Role role;
    Index number;               // among its predictor's
    std::vector<Index> places;  // of its penalised coefficients in theta
    Vector weights;
  };

  Roughness(const Rows& rows, const Settings& settings);

  bool empty() const { return curves.empty(); }
  // Over theta: the penalty's second derivative.
  const Vector& curvatures() const { return curvatures_; }
  double at(const Vector& theta) const { return curvatures_.dot(theta.cwiseAbs2()) / 2; }

  // Each curve's lambda, and the same as `Settings` holds them.
  const Vector& smoothness() const { return smoothness_; }
  void store(const Vector& smoothness, Settings& settings) const;

  std::vector<Curve> curves;

 private:
  Vector smoothness_, curvatures_;
};

// The likelihood less the penalty.
std::unique_ptr<Objective> smoothed(std::unique_ptr<Objective> likelihood,
                                    const Roughness& roughness);

}  // namespace countmix
