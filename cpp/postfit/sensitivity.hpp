// How the modes move with the parameters. They solve u = (Z Lambda)' e, so for a change d of theta
//
//     H du = (Z Lambda)' (ee (X dbeta + Z dLambda u) + ep dphi + ez dzeta) + (Z dLambda)' e
#pragma once

#include "postfit/fitted_model.hpp"

namespace countmix {

// For each grouping, the change of b = Lambda u along a direction of theta, as effects by levels.
std::vector<Matrix> mode_slopes(FittedModel& model, const Vector& direction);

// The same derivative in reverse. `slopes` has those of some function in each predictor of the
// sorted rows. This adds the slopes that the function has there because the modes move.
void add_slopes_through_modes(FittedModel& model, ByRole<Vector>& slopes);

}  // namespace countmix
