// Softmax or its logarithm. With a `gradient` of the result, gives that of the input.
{% include "parts/functions.wgsl" %}
{% include "parts/vectors.wgsl" %}

fn visit(worker: Worker) {
    let scale = normaliser(worker);
    let base = at(call.input, worker.row, worker.step);
{% if gradient is defined %}
    let gradients = at(call.gradient, worker.row, worker.step);
    var weighted_sum = 0.0;
    for (var column = worker.lane; column < call.width; column += LANES) {
        weighted_sum += gradient[gradients + column]{% if not logarithm %} * probability(input[base + column], scale){% endif %};
    }
    weighted_sum = reduce_sum(worker, weighted_sum);
{% endif %}
    let valid = is_valid(worker.row, worker.step);
    for (var column = worker.lane; column < call.width && worker.writes; column += LANES) {
        let x = input[base + column];
{% if gradient is defined and logarithm %}
        let value = gradient[gradients + column] - probability(x, scale) * weighted_sum;
{% elif gradient is defined %}
        let value = probability(x, scale) * (gradient[gradients + column] - weighted_sum);
{% elif logarithm %}
        let value = log_probability(x, scale);
{% else %}
        let value = probability(x, scale);
{% endif %}
        output[at(call.output, worker.row, worker.step) + column] = select(0.0, value, valid);
    }
}
