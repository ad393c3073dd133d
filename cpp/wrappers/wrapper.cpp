#include "wrappers/wrapper.hpp"

#include <stdexcept>
#include <string>

#include "wrappers/truncation.hpp"
#include "wrappers/zero_inflation.hpp"

namespace countmix {

const Wrapper& find_wrapper(std::string_view name) {
  static constexpr Wrapper kWrappers[] = {
      {"none", false, false, [](std::unique_ptr<Density> counts, bool) { return counts; }},
      {"inflated", true, false, zero_inflated},
      {"truncated", false, true, truncated},
      {"hurdle", true, true, hurdle},
  };
  for (const Wrapper& wrapper : kWrappers) {
    if (wrapper.name == name) return wrapper;
  }
  throw std::invalid_argument("unknown wrapper: " + std::string(name));
}

}  // namespace countmix
