// All that training needs.
#pragma once

#include "ferrule/data.h"
#include "ferrule/nn.h"
#include "ferrule/optim.h"
#include "ferrule/saving.h"
