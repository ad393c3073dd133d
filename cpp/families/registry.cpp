#include <stdexcept>
#include <string>

#include "families/compois.hpp"
#include "families/genpoisson.hpp"
#include "families/nb1.hpp"
#include "families/nb2.hpp"
#include "families/olre.hpp"
#include "families/poisson.hpp"

namespace countmix {

const Family& find_family(std::string_view name) {
  static constexpr Family kFamilies[] = {
      describe<Poisson>("poisson"),
      describe<Olre>("olre"),
      describe<Nb2>("nb2"),
      describe<Nb1>("nb1"),
      describe<GenPoisson>("genpoisson"),
      describe<ComPois>("compois"),
  };
  for (const Family& family : kFamilies) {
    if (family.name == name) return family;
  }
  throw std::invalid_argument("unknown family: " + std::string(name));
}

}  // namespace countmix
