// Calls every function rightly and wrongly, in the folder that examples/fixtures.rs filled.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wgpu_rnn.h"

#define EXPECT(condition)                                                               \
    if (!(condition)) {                                                                 \
        fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, wgpu_rnn_last_error()); \
        exit(EXIT_FAILURE);                                                             \
    }
#define OK(call) EXPECT((call) == WGPU_RNN_STATUS_OK)
#define REFUSED(call, status, cause) \
    EXPECT((call) == WGPU_RNN_STATUS_##status && strstr(wgpu_rnn_last_error(), cause))

static const WgpuRnnOptions ONE_THREAD = {"cpu", "f32", 1};

static size_t read_file(const char *path, void *target, size_t bytes) {
    FILE *file = fopen(path, "rb");
    EXPECT(file);
    size_t count = fread(target, 1, bytes, file);
    fclose(file);
    return count;
}

static void loading(void) {
    const char *path = "amplifier.safetensors";
    WgpuRnnModel *model;
    REFUSED(wgpu_rnn_model_load(NULL, NULL, &model), INVALID_ARGUMENT, "`path` is null");
    EXPECT(model == NULL);
    REFUSED(wgpu_rnn_model_load(path, NULL, NULL), INVALID_ARGUMENT, "`model` is null");
    REFUSED(wgpu_rnn_model_load("\xff", NULL, &model), INVALID_ARGUMENT, "UTF-8");
    REFUSED(wgpu_rnn_model_load("missing", NULL, &model), IO, "missing");
    REFUSED(wgpu_rnn_model_load(path, "absent", &model), INVALID_ARGUMENT, "absent");
    REFUSED(wgpu_rnn_model_load("signal.f32", NULL, &model), BAD_FORMAT, "signal.f32");
    REFUSED(wgpu_rnn_model_from_bytes(NULL, 9, NULL, &model), INVALID_ARGUMENT, "`bytes`");

    static uint8_t bytes[1 << 16];
    size_t count = read_file(path, bytes, sizeof bytes);
    REFUSED(wgpu_rnn_model_from_bytes(bytes, count - 1, NULL, &model), BAD_FORMAT, "");
    OK(wgpu_rnn_model_from_bytes(bytes, count, "lstm_0", &model));
    WgpuRnnModelInfo info;
    REFUSED(wgpu_rnn_model_info(NULL, &info), INVALID_ARGUMENT, "`model`");
    REFUSED(wgpu_rnn_model_info(model, NULL), INVALID_ARGUMENT, "`info`");
    OK(wgpu_rnn_model_info(model, &info));
    EXPECT(info.inputs == 1 && info.outputs == 16 && !info.vocabulary && info.output_has_time);

    WgpuRnnRunner *runner;
    WgpuRnnOptions backend = {"tpu", NULL, 0}, precision = {NULL, "f8", 0};
    REFUSED(wgpu_rnn_runner_new(NULL, NULL, &runner), INVALID_ARGUMENT, "`model`");
    REFUSED(wgpu_rnn_runner_new(model, NULL, NULL), INVALID_ARGUMENT, "`runner`");
    REFUSED(wgpu_rnn_runner_new(model, &backend, &runner), INVALID_ARGUMENT, "tpu");
    REFUSED(wgpu_rnn_runner_new(model, &precision, &runner), INVALID_ARGUMENT, "f8");
    wgpu_rnn_model_free(model);
    wgpu_rnn_model_free(NULL);
    wgpu_rnn_runner_free(NULL);
    wgpu_rnn_stream_free(NULL);
}

static WgpuRnnRunner *open_runner(const char *path) {
    WgpuRnnModel *model;
    WgpuRnnRunner *runner;
    OK(wgpu_rnn_model_load(path, NULL, &model));
    OK(wgpu_rnn_runner_new(model, &ONE_THREAD, &runner));
    wgpu_rnn_model_free(model);
    return runner;
}

static void running(void) {
    WgpuRnnRunner *runner = open_runner("classifier.safetensors");
    uint32_t tokens[] = {3, 1, 4, 9, 0, 0};
    size_t lengths[] = {3, 1};
    float y[6], expected[6];
    WgpuRnnInput input = {NULL, tokens, 6, 2, 3, lengths};
    OK(wgpu_rnn_runner_run(runner, &input, y, 6));
    EXPECT(read_file("classes.f32", expected, sizeof expected) == sizeof expected);
    for (int i = 0; i < 6; i++) EXPECT(y[i] == expected[i]);

    REFUSED(wgpu_rnn_runner_run(NULL, &input, y, 6), INVALID_ARGUMENT, "`runner`");
    REFUSED(wgpu_rnn_runner_run(runner, NULL, y, 6), INVALID_ARGUMENT, "`input`");
    REFUSED(wgpu_rnn_runner_run(runner, &input, NULL, 6), INVALID_ARGUMENT, "`output`");
    REFUSED(wgpu_rnn_runner_run(runner, &input, y, 5), WRONG_SIZE, "`output`");
    lengths[1] = 4;
    REFUSED(wgpu_rnn_runner_run(runner, &input, y, 6), WRONG_SIZE, "length 4");
    lengths[1] = 1, tokens[0] = 10;
    REFUSED(wgpu_rnn_runner_run(runner, &input, y, 6), INVALID_ARGUMENT, "token 10");

    WgpuRnnStream *stream;
    REFUSED(wgpu_rnn_stream_new(runner, 1, &stream), UNSUPPORTED, "cannot stream");
    wgpu_rnn_runner_free(runner);
}

static void streaming(void) {
    WgpuRnnRunner *runner = open_runner("amplifier.safetensors");
    WgpuRnnStream *stream;
    REFUSED(wgpu_rnn_stream_new(NULL, 2, &stream), INVALID_ARGUMENT, "`runner`");
    REFUSED(wgpu_rnn_stream_new(runner, 2, NULL), INVALID_ARGUMENT, "`stream`");
    REFUSED(wgpu_rnn_stream_new(runner, SIZE_MAX, &stream), WRONG_SIZE, "batch");
    OK(wgpu_rnn_stream_new(runner, 2, &stream));
    wgpu_rnn_runner_free(runner);

    float x[] = {0.5f, -1, 0.5f, -1}, first[4], y[6];
    uint32_t tokens[4] = {0};
    WgpuRnnInput input = {x, NULL, 4, 2, 2, NULL};
    const struct {
        WgpuRnnInput input;
        size_t output_count;
        WgpuRnnStatus status;
    } wrong[] = {
        {{NULL, NULL, 4, 2, 2, NULL}, 4, WGPU_RNN_STATUS_INVALID_ARGUMENT},
        {{x, tokens, 4, 2, 2, NULL}, 4, WGPU_RNN_STATUS_INVALID_ARGUMENT},
        {{NULL, tokens, 4, 2, 2, NULL}, 4, WGPU_RNN_STATUS_INVALID_ARGUMENT},
        {{y + 1, NULL, 4, 2, 2, NULL}, 4, WGPU_RNN_STATUS_INVALID_ARGUMENT},
        {{x, NULL, 3, 2, 2, NULL}, 4, WGPU_RNN_STATUS_WRONG_SIZE},
        {{x, NULL, 4, 1, 4, NULL}, 4, WGPU_RNN_STATUS_WRONG_SIZE},
        {{x, NULL, SIZE_MAX, 2, 2, NULL}, 4, WGPU_RNN_STATUS_WRONG_SIZE},
        {{x, NULL, 4, 2, SIZE_MAX / 2 + 3, NULL}, 4, WGPU_RNN_STATUS_WRONG_SIZE},
        {input, 0, WGPU_RNN_STATUS_WRONG_SIZE},
        {input, 3, WGPU_RNN_STATUS_WRONG_SIZE},
        {input, 6, WGPU_RNN_STATUS_WRONG_SIZE},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        WgpuRnnStatus status = wgpu_rnn_stream_run(stream, &wrong[i].input, y, wrong[i].output_count);
        EXPECT(status == wrong[i].status);
    }
    REFUSED(wgpu_rnn_stream_run(NULL, &input, y, 4), INVALID_ARGUMENT, "`stream`");
    REFUSED(wgpu_rnn_stream_reset(NULL), INVALID_ARGUMENT, "`stream`");
    REFUSED(wgpu_rnn_stream_reset_row(NULL, 0), INVALID_ARGUMENT, "`stream`");
    REFUSED(wgpu_rnn_stream_reset_row(stream, 2), INVALID_ARGUMENT, "row 2");

    // The row that is reset repeats itself, so no refused call had moved the state.
    OK(wgpu_rnn_stream_run(stream, &input, first, 4));
    OK(wgpu_rnn_stream_reset_row(stream, 1));
    OK(wgpu_rnn_stream_run(stream, &input, y, 4));
    EXPECT(y[0] != first[0] && y[2] == first[2] && y[3] == first[3]);

    float column[2] = {x[0], x[2]};
    REFUSED(wgpu_rnn_stream_step(NULL, column, 2, y, 2), INVALID_ARGUMENT, "`stream`");
    REFUSED(wgpu_rnn_stream_step(stream, NULL, 2, y, 2), INVALID_ARGUMENT, "`features`");
    REFUSED(wgpu_rnn_stream_step(stream, y, 2, y, 2), INVALID_ARGUMENT, "overlaps");
    REFUSED(wgpu_rnn_stream_step(stream, column, 1, y, 2), WRONG_SIZE, "input");
    OK(wgpu_rnn_stream_reset(stream));
    OK(wgpu_rnn_stream_step(stream, column, 2, y, 2));
    EXPECT(y[0] == first[0] && y[1] == first[2]);
    wgpu_rnn_stream_free(stream);
}

int main(void) {
    loading();
    running();
    streaming();
    return EXIT_SUCCESS;
}
