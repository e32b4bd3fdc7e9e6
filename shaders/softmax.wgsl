// Softmax or its logarithm. With a `gradient` of the result, gives that of the input.
{% include "parts/functions.wgsl" %}
{% include "parts/vectors.wgsl" %}

fn visit(team: Team) {
    let scale = normaliser(team);
    let base = at(call.input, team.row, team.step);
{% if gradient is defined %}
    let gradients = at(call.gradient, team.row, team.step);
    var pull = 0.0;
    for (var column = team.lane; column < call.width; column += LANES) {
        pull += gradient[gradients + column]{% if not logarithm %} * probability(input[base + column], scale){% endif %};
    }
    pull = team_sum(team, pull);
{% endif %}
    let valid = is_valid(team.row, team.step);
    for (var column = team.lane; column < call.width && team.writes; column += LANES) {
        let x = input[base + column];
{% if gradient is defined and logarithm %}
        let value = gradient[gradients + column] - probability(x, scale) * pull;
{% elif gradient is defined %}
        let value = probability(x, scale) * (gradient[gradients + column] - pull);
{% elif logarithm %}
        let value = log_probability(x, scale);
{% else %}
        let value = probability(x, scale);
{% endif %}
        output[at(call.output, team.row, team.step) + column] = select(0.0, value, valid);
    }
}
