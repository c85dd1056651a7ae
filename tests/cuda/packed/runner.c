// Usage: runner LIBRARY DATA CALLS_TO_TIME
// DATA has the inputs and then eager's outputs, for each of a few calls.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

#define FIND(name) ((__typeof__(&name))dlsym(library, #name))

static const double kTolerance = 1e-4;

static const char* path;

static void fail(const char* why) {
  printf("%-36s FAILED: %s\n", path, why);
  exit(1);
}

static braze_tensor* allocate(const braze_tensor* like, size_t count) {
  braze_tensor* tensors = calloc(count + 1, sizeof *tensors);
  for (size_t i = 0; i < count; ++i) {
    tensors[i] = like[i];
    tensors[i].data = malloc(braze_bytes(&like[i]));
  }
  return tensors;
}

static int read_all(FILE* file, const braze_tensor* tensors, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (fread(tensors[i].data, braze_bytes(&tensors[i]), 1, file) != 1) return 0;
  }
  return 1;
}

// The norm of the difference, relative to eager's. Integers must be equal.
static double error_of(const braze_tensor* got, const braze_tensor* wanted) {
  if (got->dtype != BRAZE_F32) return memcmp(got->data, wanted->data, braze_bytes(got)) == 0 ? 0 : INFINITY;
  const float* a = got->data;
  const float* b = wanted->data;
  double difference = 0;
  double size = 1e-30;
  for (size_t i = 0; i < braze_bytes(got) / sizeof(float); ++i) {
    difference += pow((double)a[i] - b[i], 2);
    size += pow(b[i], 2);
  }
  return isnan(difference) ? INFINITY : sqrt(difference / size);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  path = argv[1];
  void* library = dlopen(path, RTLD_NOW);
  if (library == NULL) fail(dlerror());
  braze_model* model = FIND(model_create)(MODEL_FORMAT, 0);
  if (model == NULL) fail(FIND(model_error)());
  size_t input_count = 0;
  size_t output_count = 0;
  const braze_tensor* takes = FIND(model_inputs)(&input_count);
  const braze_tensor* gives = FIND(model_outputs)(&output_count);
  const braze_tensor* inputs = allocate(takes, input_count);
  const braze_tensor* outputs = allocate(gives, output_count);
  const braze_tensor* wanted = allocate(gives, output_count);
  __typeof__(&model_run) run = FIND(model_run);

  FILE* data = fopen(argv[2], "rb");
  int checked = 0;
  double worst = 0;
  for (; data != NULL && read_all(data, inputs, input_count) && read_all(data, wanted, output_count);
       ++checked) {
    if (run(model, inputs, input_count, outputs, output_count) != 0) fail(FIND(model_error)());
    for (size_t i = 0; i < output_count; ++i) worst = fmax(worst, error_of(&outputs[i], &wanted[i]));
  }
  if (checked == 0) fail("its data is missing");

  const int calls = atoi(argv[3]);
  const double start = seconds();
  for (int call = 0; call < calls; ++call) {
    if (run(model, inputs, input_count, outputs, output_count) != 0) fail(FIND(model_error)());
  }
  printf("%-36s %s, error %.1e, %9.1f us a call\n", path, worst <= kTolerance ? "ok" : "WRONG", worst,
         1e6 * (seconds() - start) / calls);
  FIND(model_destroy)(model);
  return worst > kTolerance;
}
