#pragma once

#include "numeric/linalg.hpp"

namespace countmix {

// The shortest r = A'(1 + x) over x >= 0. It satisfies A r >= 0, and is zero exactly when no
// direction c has A c >= 0 with some entry positive (Stiemke's theorem). Rows should have length 1.
Vector shortest_in_cone(const Matrix& a);

}  // namespace countmix
