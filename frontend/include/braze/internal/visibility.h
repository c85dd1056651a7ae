#pragma once

#define BRAZE_EXPORT __attribute__((visibility("default")))
