#pragma once

#include "wrappers/row_model.hpp"

namespace countmix {

// Gives each row the parameter phi = exp(power * omega) of its own predictor, and turns the
// derivatives in phi into those in omega. `density` is the model's, for a parameter by row. The
// terms in the count alone then differ by row too, so they are added here.
std::unique_ptr<Density> with_log_link(std::unique_ptr<Density> density, const RowModel& model);

}  // namespace countmix
