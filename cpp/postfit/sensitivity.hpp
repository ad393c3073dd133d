// How the modes move with the parameters. They solve u = (Z Lambda)' e, so for a change d of theta
//
//     H du = (Z Lambda)' (ee (X dbeta + Z dLambda u) + ep dphi + ez dzeta) + (Z dLambda)' e
#pragma once

#include "postfit/fitted_model.hpp"

namespace countmix {

// For each grouping, the change of b = Lambda u along a direction of theta, as effects by levels.
std::vector<Matrix> mode_slopes(FittedModel& model, const Vector& direction);

// The same derivative in reverse. For values r of the sorted rows, this adds to `by_eta` and
// `by_zeta` the slopes of r' Z Lambda u in each row's fixed predictors.
void add_slopes_through_modes(FittedModel& model, const Vector& r, Vector& by_eta, Vector& by_zeta);

}  // namespace countmix
