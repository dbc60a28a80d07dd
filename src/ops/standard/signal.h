#pragma once

#include "graph/attributes.h"

namespace ferrule {

struct DftAttributes {
  void read(AttributeReader& read) {
    read("inverse", is_inverse);
    read("onesided", is_one_sided);
  }
  bool gives_reals() const { return is_inverse && is_one_sided; }

  bool is_inverse = false;
  bool is_one_sided = false;
};

struct StftAttributes {
  void read(AttributeReader& read) { read("onesided", is_one_sided); }

  bool is_one_sided = true;
};

}  // namespace ferrule
