/* Classifies a digit that is drawn in the source: classify examples/digits/model.onnx */
#include <ferrule.h>
#include <stdio.h>
#include <stdlib.h>

static const char drawing[] =
    "...##..."
    "..####.."
    "..#..#.."
    ".##..##."
    ".##..##."
    "..#..#.."
    "..####.."
    "...##...";

static void check(ferrule_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", ferrule_error_message(error));
  ferrule_error_release(error);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: classify MODEL\n", stderr);
    return 2;
  }
  ferrule_session* session = NULL;
  check(ferrule_session_open(argv[1], NULL, &session));
  const char* input_name = ferrule_session_spec(session, FERRULE_INPUT, 0)->name;
  const char* output_name = ferrule_session_spec(session, FERRULE_OUTPUT, 0)->name;

  float pixels[64];
  for (int i = 0; i < 64; ++i) pixels[i] = drawing[i] == '#';
  const int64_t shape[] = {1, 1, 8, 8};
  ferrule_value* image = NULL;
  check(ferrule_tensor_borrow(FERRULE_FLOAT32, shape, 4, pixels, sizeof pixels, &image));

  const ferrule_value* inputs[] = {image};
  ferrule_value* output = NULL;
  check(ferrule_session_run(session, &input_name, inputs, 1, &output_name, &output, 1, NULL));
  const float* scores = ferrule_tensor_data(output);
  size_t best = 0;
  for (size_t i = 1; i < ferrule_value_count(output); ++i) best = scores[i] > scores[best] ? i : best;
  printf("The digit is %zu.\n", best);

  ferrule_session_release(session);
  ferrule_value_release(image);
  ferrule_value_release(output);
  return 0;
}
