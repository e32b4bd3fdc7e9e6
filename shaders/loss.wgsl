// The loss of each row and step into `losses`, and its gradient into `output`, both times the
// step's weight. For CTC this is only the start: the weighted softmax, and its normaliser's
// logarithm in `losses`.
{% include "parts/functions.wgsl" %}
{% include "parts/vectors.wgsl" %}
{% include "parts/loss_weight.wgsl" %}
{% if loss in ["soft_cross_entropy", "binary_cross_entropy"] %}

fn weighted_target(first: u32, column: u32) -> f32 {
    return targets[first + column]{% if class_weights is defined %} * class_weights[column]{% endif %};
}
{% endif %}

fn visit(worker: Worker) {
    let base = at(call.input, worker.row, worker.step);
    let weight = loss_weight(worker.row, worker.step);
{% if loss != "ctc" %}
    let wanted = at(call.targets, worker.row, worker.step);
{% endif %}
{% if loss in ["cross_entropy", "soft_cross_entropy", "ctc"] %}
    let scale = normaliser(worker);
{% endif %}
{% if loss == "soft_cross_entropy" %}
    var mass = 0.0;
    for (var column = worker.lane; column < call.width; column += LANES) {
        mass += weighted_target(wanted, column);
    }
    mass = reduce_sum(worker, mass);
{% endif %}
    var total = 0.0;
    for (var column = worker.lane; column < call.width && worker.writes; column += LANES) {
        let x = input[base + column];
{% if loss == "ctc" %}
        let derivative = probability(x, scale);
{% elif loss == "cross_entropy" %}
        let chosen = column == targets[wanted];
        total -= select(0.0, log_probability(x, scale), chosen);
        let derivative = probability(x, scale) - f32(chosen);
{% elif loss == "soft_cross_entropy" %}
        let goal = weighted_target(wanted, column);
        total -= select(0.0, goal * log_probability(x, scale), goal > 0.0);
        let derivative = mass * probability(x, scale) - goal;
{% elif loss == "binary_cross_entropy" %}
        let yes = weighted_target(wanted, column);
        let both = 1.0 + (yes - targets[wanted + column]);
        total += keep_nan(x, (both * max(x, 0.0) - yes * x) + both * log1p(decay(x)));
        let derivative = both * value_of_sigmoid(x) - yes;
{% else %}
        let error = x - targets[wanted + column];
{% if loss == "squared_error" %}
        let derivative = 2.0 * error;
        total += error * error;
{% elif loss == "absolute_error" %}
        let derivative = sign(error);
        total += keep_nan(error, abs(error));
{% else %}
        let derivative = clamp(error, -call.delta, call.delta);
        total += keep_nan(error, derivative * (error - 0.5 * derivative));
{% endif %}
{% endif %}
        output[at(call.output, worker.row, worker.step) + column] = select(0.0, weight * derivative, weight > 0.0);
    }
{% if loss == "ctc" %}
    total = -log_probability(0.0, scale);
{% else %}
    total = weight * reduce_sum(worker, total);
{% endif %}
    if worker.lane == 0u && worker.writes {
        losses[at(call.losses, worker.row, worker.step)] = select(0.0, total, weight > 0.0);
    }
}
