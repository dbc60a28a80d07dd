/* Ferrule's C interface, which is stable from release to release.
 *
 * A function that can fail returns NULL, or else an error that the caller owns. It then leaves its results untouched.
 * Handles may be released in any order, from any thread, or never, and releasing NULL does nothing. Many threads may
 * read one handle, and run one session, at once. Texts are UTF-8. */
#ifndef FERRULE_H
#define FERRULE_H

#include <stddef.h>
#include <stdint.h>

#include "ferrule/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferrule_error ferrule_error;
typedef struct ferrule_options ferrule_options;
typedef struct ferrule_session ferrule_session;
typedef struct ferrule_value ferrule_value;
typedef struct ferrule_cancellation ferrule_cancellation;
typedef struct ferrule_generator ferrule_generator;
typedef struct ferrule_token_stream ferrule_token_stream;

/* As "major.minor.patch". */
FERRULE_API const char* ferrule_version(void);
/* The name of a device that can be used, or NULL past the last. The first is "cpu". */
FERRULE_API const char* ferrule_device_name(size_t index);

/* Errors */

enum {
  FERRULE_INVALID_ARGUMENT = 1,
  FERRULE_INVALID_MODEL,
  FERRULE_UNSUPPORTED,
  FERRULE_FILE,
  FERRULE_OUT_OF_MEMORY,
  FERRULE_CANCELLED,
  FERRULE_INTERNAL
};

/* 0 for NULL. */
FERRULE_API int ferrule_error_code(const ferrule_error* error);
/* It lasts as long as the error. */
FERRULE_API const char* ferrule_error_message(const ferrule_error* error);
FERRULE_API void ferrule_error_release(ferrule_error* error);

/* Values */

/* Element types are numbered as in ONNX, whose other types may be used too. Those narrower than a byte take one byte
 * for each element. */
enum {
  FERRULE_FLOAT32 = 1,
  FERRULE_UINT8,
  FERRULE_INT8,
  FERRULE_UINT16,
  FERRULE_INT16,
  FERRULE_INT32,
  FERRULE_INT64,
  FERRULE_STRING,
  FERRULE_BOOL,
  FERRULE_FLOAT16,
  FERRULE_FLOAT64,
  FERRULE_UINT32,
  FERRULE_UINT64,
  FERRULE_COMPLEX64,
  FERRULE_COMPLEX128,
  FERRULE_BFLOAT16
};

/* The kinds of values. Only a declaration can be of the last. */
enum { FERRULE_NONE, FERRULE_TENSOR, FERRULE_SEQUENCE, FERRULE_MAP, FERRULE_SEQUENCE_OF_MAPS };

/* A row-major tensor that owns its memory, and is filled with zeros or empty strings. */
FERRULE_API ferrule_error* ferrule_tensor_create(int type, const int64_t* shape, size_t rank, ferrule_value** tensor);
/* A tensor of numbers in the caller's memory, of `bytes` bytes. It must last as long as any value that uses it. */
FERRULE_API ferrule_error* ferrule_tensor_borrow(int type, const int64_t* shape, size_t rank, void* data, size_t bytes,
                                                 ferrule_value** tensor);
/* It shares the memory of the items, which are tensors or maps. */
FERRULE_API ferrule_error* ferrule_sequence_create(const ferrule_value* const* items, size_t count,
                                                   ferrule_value** sequence);
/* From copies of two vectors of one length. */
FERRULE_API ferrule_error* ferrule_map_create(const ferrule_value* keys, const ferrule_value* values,
                                              ferrule_value** map);
FERRULE_API void ferrule_value_release(ferrule_value* value);

FERRULE_API int ferrule_value_kind(const ferrule_value* value);
/* The elements of a tensor, or the items of a sequence. A map has two items: its keys and its values. */
FERRULE_API size_t ferrule_value_count(const ferrule_value* value);
/* A new handle, which shares the item's memory. */
FERRULE_API ferrule_error* ferrule_value_item(const ferrule_value* value, size_t index, ferrule_value** item);

/* These give 0 or NULL for what is no tensor, and the last two also for strings. Pointers last as long as the value. */
FERRULE_API int ferrule_tensor_type(const ferrule_value* tensor);
FERRULE_API size_t ferrule_tensor_rank(const ferrule_value* tensor);
FERRULE_API const int64_t* ferrule_tensor_shape(const ferrule_value* tensor);
FERRULE_API size_t ferrule_tensor_bytes(const ferrule_value* tensor);
FERRULE_API void* ferrule_tensor_data(const ferrule_value* tensor);

/* The text is not terminated, and lasts as long as the tensor. */
FERRULE_API ferrule_error* ferrule_tensor_get_string(const ferrule_value* tensor, size_t index, const char** text,
                                                     size_t* length);
FERRULE_API ferrule_error* ferrule_tensor_set_string(ferrule_value* tensor, size_t index, const char* text,
                                                     size_t length);

/* Options */

FERRULE_API ferrule_error* ferrule_options_create(ferrule_options** options);
/* As in ferrule_options_set(options, "threads", "4"). docs/c.md lists the keys, and so does the error for a wrong one.
 */
FERRULE_API ferrule_error* ferrule_options_set(ferrule_options* options, const char* key, const char* value);
/* Takes the messages in place of standard error. Severities go from 0, verbose, to 4, fatal. */
typedef void (*ferrule_log_sink)(void* context, int severity, const char* message);
FERRULE_API ferrule_error* ferrule_options_set_log_sink(ferrule_options* options, ferrule_log_sink sink, void* context);
FERRULE_API void ferrule_options_release(ferrule_options* options);

/* Sessions and engines. Wherever options are taken, NULL stands for the defaults. */

/* From an ONNX file, on which nothing depends afterwards, or from an engine file. */
FERRULE_API ferrule_error* ferrule_session_open(const char* path, const ferrule_options* options,
                                                ferrule_session** session);
FERRULE_API ferrule_error* ferrule_session_from_bytes(const void* bytes, size_t size, const ferrule_options* options,
                                                      ferrule_session** session);
/* No call on the session may be in progress. */
FERRULE_API void ferrule_session_release(ferrule_session* session);

/* Compiles a model into an engine file, with the options' optimization, precisions and workspace limit. */
FERRULE_API ferrule_error* ferrule_engine_build(const char* model_path, const char* engine_path,
                                                const ferrule_options* options);

/* The library owns the two structures below for as long as the session lives, and may add fields at their ends. */

typedef struct ferrule_spec {
  const char* name;
  const char* type_name; /* As in "tensor(float)". */
  int kind;              /* FERRULE_NONE if it is not declared. */
  int is_optional;
  int type;                      /* Of the tensor, a sequence's tensors, or a map's values. */
  int key_type;                  /* Of a map's keys. */
  int64_t rank;                  /* -1 if it is not declared. */
  const int64_t* shape;          /* A dynamic size is -1. */
  const char* const* axis_names; /* Empty for an axis that has none. */
} ferrule_spec;

typedef struct ferrule_metadata {
  const char* producer_name;
  const char* producer_version;
  const char* domain;
  const char* description;
  const char* graph_name;
  const char* graph_description;
  int64_t version;
  size_t custom_count;
  const char* const* custom_keys;
  const char* const* custom_values;
} ferrule_metadata;

/* The roles. An overridable initializer is an input for which the model holds a default. */
enum { FERRULE_INPUT, FERRULE_OUTPUT, FERRULE_OVERRIDABLE_INITIALIZER };

FERRULE_API size_t ferrule_session_count(const ferrule_session* session, int role);
/* NULL past the last. */
FERRULE_API const ferrule_spec* ferrule_session_spec(const ferrule_session* session, int role, size_t index);
FERRULE_API const ferrule_metadata* ferrule_session_metadata(const ferrule_session* session);

/* Computes the outputs named. Where `outputs` has NULL it is given a new value. Where it has a tensor, of the output's
 * type and shape, that is written to, and may be so in part if the run fails. `cancellation` may be NULL. */
FERRULE_API ferrule_error* ferrule_session_run(const ferrule_session* session, const char* const* input_names,
                                               const ferrule_value* const* inputs, size_t input_count,
                                               const char* const* output_names, ferrule_value** outputs,
                                               size_t output_count, const ferrule_cancellation* cancellation);
/* With the option "profiling": the runs since the last call, as a Chrome trace in a tensor of one string. */
FERRULE_API ferrule_error* ferrule_session_take_profile(const ferrule_session* session, ferrule_value** trace);

/* A flag that any thread may set. While it is, the runs that were given it end with FERRULE_CANCELLED. */
FERRULE_API ferrule_error* ferrule_cancellation_create(ferrule_cancellation** cancellation);
FERRULE_API void ferrule_cancellation_set(ferrule_cancellation* cancellation, int is_set);
FERRULE_API void ferrule_cancellation_release(ferrule_cancellation* cancellation);

/* Generation. Settings are texts such as "temperature=0.7", which docs/c.md lists. */

/* From the file of a decoder, or the folder of an export. */
FERRULE_API ferrule_error* ferrule_generator_open(const char* path, const ferrule_options* options,
                                                  const char* const* settings, size_t setting_count,
                                                  ferrule_generator** generator);
FERRULE_API void ferrule_generator_release(ferrule_generator* generator);
/* Checks the arguments, and computes nothing yet. Only a model with an encoder takes inputs for that. */
FERRULE_API ferrule_error* ferrule_generator_stream(const ferrule_generator* generator, const int64_t* prompt,
                                                    size_t prompt_length, const char* const* settings,
                                                    size_t setting_count, const char* const* encoder_input_names,
                                                    const ferrule_value* const* encoder_inputs,
                                                    size_t encoder_input_count, ferrule_token_stream** stream);

/* The library owns it until the next call on its stream, and may add fields at its end. */
typedef struct ferrule_token {
  int64_t id;
  float logprob; /* NaN without the setting "logprobs", which also counts the likeliest tokens below. */
  size_t top_count;
  const int64_t* top_ids;
  const float* top_logprobs;
} ferrule_token;

/* The token is NULL once the text has ended. A stream serves one thread at a time. `cancellation` may be NULL. */
FERRULE_API ferrule_error* ferrule_token_stream_next(ferrule_token_stream* stream,
                                                     const ferrule_cancellation* cancellation,
                                                     const ferrule_token** token);
/* The token that ended the text. It is -1 until then, and if the text ran out of room instead. */
FERRULE_API int64_t ferrule_token_stream_stop_token(const ferrule_token_stream* stream);
FERRULE_API void ferrule_token_stream_release(ferrule_token_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
