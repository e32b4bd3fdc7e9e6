// Filters mono audio with a recurrent model, block by block, as a plug-in would.
//
//     audio MODEL [LAYERS] <in.f32 >out.f32
//
// The samples are raw 32-bit floats. Processing them allocates nothing. It is C99 and C++.

#include <stdio.h>
#include <stdlib.h>

#include "wgpu_rnn.h"

enum { BLOCK = 64 };

static void check(WgpuRnnStatus status) {
    if (status != WGPU_RNN_STATUS_OK) {
        fprintf(stderr, "error: %s\n", wgpu_rnn_last_error());
        exit(EXIT_FAILURE);
    }
}

// The audio callback.
static WgpuRnnStatus process(WgpuRnnStream *stream, const float *in, float *out, size_t samples) {
    WgpuRnnInput input = {in, NULL, samples, 1, samples, NULL};
    return wgpu_rnn_stream_run(stream, &input, out, samples);
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) {
        fprintf(stderr, "usage: %s MODEL [LAYERS] <in.f32 >out.f32\n", argv[0]);
        return EXIT_FAILURE;
    }
    WgpuRnnOptions options = {"cpu", NULL, 1};
    WgpuRnnModel *model;
    WgpuRnnRunner *runner;
    WgpuRnnStream *stream;
    check(wgpu_rnn_model_load(argv[1], argv[2], &model));
    check(wgpu_rnn_runner_new(model, &options, &runner));
    check(wgpu_rnn_stream_new(runner, 1, &stream));
    wgpu_rnn_model_free(model);
    wgpu_rnn_runner_free(runner);

    // A block of silence sizes the stream's buffers before the audio starts.
    float in[BLOCK] = {0}, out[BLOCK];
    check(process(stream, in, out, BLOCK));
    check(wgpu_rnn_stream_reset(stream));

    size_t samples;
    while ((samples = fread(in, sizeof *in, BLOCK, stdin)) > 0) {
        check(process(stream, in, out, samples));
        fwrite(out, sizeof *out, samples, stdout);
    }
    wgpu_rnn_stream_free(stream);
    if (fflush(stdout) != 0 || ferror(stdin) || ferror(stdout)) {
        perror("error");
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
