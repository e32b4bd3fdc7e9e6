// The loss of each row and step into `losses`, and its gradient into `output`, both times a
// scale that is the fourth of `scalars`.
{% include "parts/functions.wgsl" %}
{% include "parts/vectors.wgsl" %}

fn visit(worker: Worker) {
    let base = at(call.input, worker.row, worker.step);
    let wanted = at(call.targets, worker.row, worker.step);
    let valid = is_valid(worker.row, worker.step);
    let loss_scale = bitcast<f32>(scalars[3]);
{% if loss == "cross_entropy" %}
    let scale = normaliser(worker);
{% endif %}
    var total = 0.0;
    for (var column = worker.lane; column < call.width && worker.writes; column += LANES) {
        let x = input[base + column];
{% if loss == "cross_entropy" %}
        let chosen = column == targets[wanted];
        total -= select(0.0, log_probability(x, scale), chosen);
        let derivative = probability(x, scale) - f32(chosen);
{% elif loss == "binary_cross_entropy" %}
        let goal = targets[wanted + column];
        total += keep_nan(x, (max(x, 0.0) - goal * x) + log1p(decay(x)));
        let derivative = value_of_sigmoid(x) - goal;
{% else %}
        let error = x - targets[wanted + column];
        total += error * error;
        let derivative = 2.0 * error;
{% endif %}
        output[at(call.output, worker.row, worker.step) + column] = select(0.0, loss_scale * derivative, valid);
    }
    total = reduce_sum(worker, total);
    if worker.lane == 0u && worker.writes {
        losses[at(call.losses, worker.row, worker.step)] = select(0.0, loss_scale * total, valid);
    }
}
