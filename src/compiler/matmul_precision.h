#pragma once

#include "ferrule/options.h"

namespace ferrule {

/// Takes "highest", "high" or "medium". `what` says in the error where another name came from.
MatmulPrecision matmul_precision_named(std::string_view name, std::string_view what = "matmul_precision");

/// The option if it is set, or else what the variable FERRULE_MATMUL_PRECISION says, if anything.
std::optional<MatmulPrecision> chosen_matmul_precision(const Options& options);

}  // namespace ferrule
