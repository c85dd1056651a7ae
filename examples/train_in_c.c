// Trains a CNN with one exported library, and classifies with another. Neither needs Python or LibTorch.
//
//   python examples/export_cnn.py out && cp examples/train_in_c.c out && cd out
//   cc train_in_c.c ./trainer.so ./classifier.so -o train && ./train
#include <stdio.h>
#include <stdlib.h>

#include "classifier.h"
#include "trainer.h"

enum { BATCH = TRAINER_INPUT_1_ELEMENTS };

static float images[TRAINER_INPUT_0_ELEMENTS];
static int64_t labels[BATCH];

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static FILE* open_data(const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) fail("The data is missing. Run this in the folder that export_cnn.py wrote.");
  return file;
}

static int read_batch(FILE* file) {
  return fread(images, sizeof images, 1, file) == 1 && fread(labels, sizeof labels, 1, file) == 1;
}

static braze_tensor with_data(braze_tensor tensor, void* data) {
  tensor.data = data;
  return tensor;
}

static void train(braze_model* trainer) {
  double rate = 1e-3;
  float loss = 0;
  const braze_tensor* takes = trainer_inputs(NULL);
  const braze_tensor inputs[] = {with_data(takes[0], images), with_data(takes[1], labels),
                                 with_data(takes[2], &rate)};
  const braze_tensor output = with_data(trainer_outputs(NULL)[0], &loss);
  FILE* file = open_data("train.bin");
  for (int step = 0; read_batch(file); ++step, rate *= 0.998) {
    if (trainer_run(trainer, inputs, TRAINER_INPUT_COUNT, &output, 1) != 0) fail(trainer_error());
    if (step % 10 == 0) printf("step %d: loss %.6f\n", step, loss);
  }
  fclose(file);
}

// The trainer has each of the classifier's weights under the same name.
static void copy_weights(braze_model* trainer, braze_model* classifier) {
  size_t count = 0;
  const braze_tensor* weights = classifier_state(&count);
  for (size_t i = 0; i < count; ++i) {
    const braze_tensor weight = with_data(weights[i], malloc(braze_bytes(&weights[i])));
    if (trainer_read(trainer, &weight) != 0) fail(trainer_error());
    if (classifier_write(classifier, &weight) != 0) fail(classifier_error());
    free(weight.data);
  }
}

static void classify(braze_model* classifier) {
  int64_t guesses[BATCH];
  const braze_tensor input = with_data(classifier_inputs(NULL)[0], images);
  const braze_tensor output = with_data(classifier_outputs(NULL)[0], guesses);
  int right = 0;
  int total = 0;
  FILE* file = open_data("test.bin");
  for (; read_batch(file); total += BATCH) {
    if (classifier_run(classifier, &input, 1, &output, 1) != 0) fail(classifier_error());
    for (int i = 0; i < BATCH; ++i) right += guesses[i] == labels[i];
  }
  fclose(file);
  printf("%d of %d test images are classified correctly\n", right, total);
}

int main(void) {
  braze_model* trainer = trainer_create(TRAINER_FORMAT, 0);
  if (trainer == NULL) fail(trainer_error());
  braze_model* classifier = classifier_create(CLASSIFIER_FORMAT, 0);
  if (classifier == NULL) fail(classifier_error());
  train(trainer);
  copy_weights(trainer, classifier);
  classify(classifier);
  classifier_destroy(classifier);
  trainer_destroy(trainer);
  return 0;
}
