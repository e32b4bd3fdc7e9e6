// wgpu-rnn: recurrent networks on the CPU and the GPU.
//
// A pointer is null or valid for the length of the call, which keeps none of them:
// - a string is UTF-8 and ends in a zero;
// - an array is row-major, has as many values as its count says, and is not written by another
//   thread meanwhile;
// - a handle comes from this library, and is freed once.
// Null is refused wherever it is not given a meaning. A function that makes a handle stores null
// if it fails.

#ifndef WGPU_RNN_H
#define WGPU_RNN_H

// Written by cbindgen; `scripts/test-c --write-header` writes it again.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. `wgpu_rnn_last_error` names the cause of a failure.
typedef enum WgpuRnnStatus {
  // It succeeded.
  WGPU_RNN_STATUS_OK = 0,
  // A pointer is null, or an argument makes no sense.
  WGPU_RNN_STATUS_INVALID_ARGUMENT = 1,
  // An array has the wrong size, or a size is past a limit.
  WGPU_RNN_STATUS_WRONG_SIZE = 2,
  // The library, this build of it or this model cannot do that.
  WGPU_RNN_STATUS_UNSUPPORTED = 3,
  // A model file is damaged, or is not a model file.
  WGPU_RNN_STATUS_BAD_FORMAT = 4,
  // A file could not be read.
  WGPU_RNN_STATUS_IO = 5,
  // Memory was refused.
  WGPU_RNN_STATUS_OUT_OF_MEMORY = 6,
  // There is no GPU, or it failed.
  WGPU_RNN_STATUS_GPU = 7,
  // A bug in the library. Free the handles that the call was given.
  WGPU_RNN_STATUS_INTERNAL = 8,
} WgpuRnnStatus;

// A network and its weights. Any number of threads may use it.
typedef struct WgpuRnnModel WgpuRnnModel;

// A model whose weights are packed for one backend. Any number of threads may use it.
typedef struct WgpuRnnRunner WgpuRnnRunner;

// A fixed number of rows whose state is carried from call to call. One thread at a time may use it.
typedef struct WgpuRnnStream WgpuRnnStream;

// The sizes of a model's input and output.
typedef struct WgpuRnnModelInfo {
  // The values of one step of the input; 1 for tokens.
  size_t inputs;
  // The values of one step of the output.
  size_t outputs;
  // The number of different tokens, or 0 if the model takes features.
  size_t vocabulary;
  // Whether the output is [batch, steps, outputs], and not [batch, outputs].
  bool output_has_time;
} WgpuRnnModelInfo;

// Where and how a model runs. All zeros are the defaults.
typedef struct WgpuRnnOptions {
  // "auto", "cpu", "gpu" or "reference". Null is "auto".
  const char *backend;
  // "f32", "f16", "bf16" or "int8". Null is the model's own.
  const char *precision;
  // The most threads that one call may use, the caller's included. 0 is one for each core.
  size_t threads;
} WgpuRnnOptions;

// A batch of sequences. Exactly one of `features` and `tokens` is not null.
typedef struct WgpuRnnInput {
  // [batch, steps, inputs].
  const float *features;
  // [batch, steps].
  const uint32_t *tokens;
  // The number of values in that array.
  size_t count;
  // The number of rows.
  size_t batch;
  // The number of steps in each row.
  size_t steps;
  // [batch]: the leading steps that count in each row. Null if all do.
  const size_t *lengths;
} WgpuRnnInput;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Reads a model's file. `layers` is a layer list such as "lstm,fc", or null for the whole network
// that the file describes.
enum WgpuRnnStatus wgpu_rnn_model_load(const char *path,
                                       const char *layers,
                                       struct WgpuRnnModel **model);

// `wgpu_rnn_model_load` from a file's content, which is copied.
enum WgpuRnnStatus wgpu_rnn_model_from_bytes(const uint8_t *bytes,
                                             size_t count,
                                             const char *layers,
                                             struct WgpuRnnModel **model);

// Fills `info`.
enum WgpuRnnStatus wgpu_rnn_model_info(const struct WgpuRnnModel *model,
                                       struct WgpuRnnModelInfo *info);

// Frees a model, or does nothing with null. Its runners stay valid.
void wgpu_rnn_model_free(struct WgpuRnnModel *model);

// Prepares a model. `options` may be null.
enum WgpuRnnStatus wgpu_rnn_runner_new(const struct WgpuRnnModel *model,
                                       const struct WgpuRnnOptions *options,
                                       struct WgpuRnnRunner **runner);

// Runs whole sequences from the model's initial state. `output_count` must be the output's exact
// number of values.
enum WgpuRnnStatus wgpu_rnn_runner_run(const struct WgpuRnnRunner *runner,
                                       const struct WgpuRnnInput *input,
                                       float *output,
                                       size_t output_count);

// Frees a runner, or does nothing with null. Its streams stay valid.
void wgpu_rnn_runner_free(struct WgpuRnnRunner *runner);

// The message of this thread's latest failure, in UTF-8, or "". It is valid until the next one.
const char *wgpu_rnn_last_error(void);

// Opens a stream of `batch` rows at the model's initial state. The model must be causal.
enum WgpuRnnStatus wgpu_rnn_stream_new(const struct WgpuRnnRunner *runner,
                                       size_t batch,
                                       struct WgpuRnnStream **stream);

// Runs the next steps of every row. A call that is refused leaves the state as it was. On the CPU
// with one thread it allocates nothing and takes no lock, once a call of that size has been made.
enum WgpuRnnStatus wgpu_rnn_stream_run(struct WgpuRnnStream *stream,
                                       const struct WgpuRnnInput *input,
                                       float *output,
                                       size_t output_count);

// The same for one step, with `[batch, inputs]` features and no lengths. It is the cheapest call for
// a single audio sample.
enum WgpuRnnStatus wgpu_rnn_stream_step(struct WgpuRnnStream *stream,
                                        const float *features,
                                        size_t count,
                                        float *output,
                                        size_t output_count);

// Returns every row to the model's initial state.
enum WgpuRnnStatus wgpu_rnn_stream_reset(struct WgpuRnnStream *stream);

// Returns one row to the model's initial state.
enum WgpuRnnStatus wgpu_rnn_stream_reset_row(struct WgpuRnnStream *stream, size_t row);

// Frees a stream, or does nothing with null.
void wgpu_rnn_stream_free(struct WgpuRnnStream *stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* WGPU_RNN_H */
