// The loss of each row and step into `losses`, and its gradient into `output`, both times `scale`.
{% include "parts/functions.wgsl" %}
{% include "parts/vectors.wgsl" %}

fn visit(team: Team) {
    let base = at(call.input, team.row, team.step);
    let wanted = at(call.targets, team.row, team.step);
    let valid = is_valid(team.row, team.step);
{% if loss == "cross_entropy" %}
    let scale = normaliser(team);
{% endif %}
    var total = 0.0;
    for (var column = team.lane; column < call.width && team.writes; column += LANES) {
        let x = input[base + column];
{% if loss == "cross_entropy" %}
        let chosen = column == targets[wanted];
        total -= select(0.0, log_probability(x, scale), chosen);
        let slope = probability(x, scale) - f32(chosen);
{% elif loss == "binary_cross_entropy" %}
        let goal = targets[wanted + column];
        total += keep_nan(x, (max(x, 0.0) - goal * x) + log1p(decay(x)));
        let slope = logistic(x) - goal;
{% else %}
        let error = x - targets[wanted + column];
        total += error * error;
        let slope = 2.0 * error;
{% endif %}
        output[at(call.output, team.row, team.step) + column] = select(0.0, call.scale * slope, valid);
    }
    total = team_sum(team, total);
    if team.lane == 0u && team.writes {
        losses[at(call.losses, team.row, team.step)] = select(0.0, call.scale * total, valid);
    }
}
