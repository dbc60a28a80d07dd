#include "backend/layout.h"

#include <algorithm>

namespace ferrule {

LayoutCosts LayoutCosts::of(Role role, const NodeShapes& shapes, std::initializer_list<int> own_images,
                            double channels_first, double channels_last) {
  LayoutCosts costs{role, own_images, channels_first, channels_last};
  for (int i = 0; i < static_cast<int>(shapes.num_inputs); ++i) {
    if (shapes.input(i) == shapes.output && std::ranges::count(own_images, i) == 0) costs.images.push_back(i);
  }
  return costs;
}

}  // namespace ferrule
