// The sum of each vector's features.
{% include "parts/functions.wgsl" %}
{% include "parts/vectors.wgsl" %}

fn visit(worker: Worker) {
    var total = 0.0;
    for (var column = worker.lane; column < call.width; column += LANES) {
        total += input[at(call.input, worker.row, worker.step) + column];
    }
    total = reduce_sum(worker, total);
    if worker.lane == 0u && worker.writes {
        output[at(call.output, worker.row, worker.step)] = select(0.0, total, is_valid(worker.row, worker.step));
    }
}
