#pragma once

#include <braze/compiled.h>
#include <braze/library.h>
#include <braze/measure.h>
#include <torch/torch.h>
