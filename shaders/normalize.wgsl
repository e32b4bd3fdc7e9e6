// Divides each vector by its root mean square, after taking away its mean if it is `centered`.
// With a `gradient` of the result, gives that of the input.
{% include "parts/functions.wgsl" %}
{% include "parts/vectors.wgsl" %}

{% macro mean(name, term) %}
    var {{ name }} = 0.0;
    for (var column = worker.lane; column < call.width; column += LANES) {
        {{ name }} += {{ term }};
    }
    {{ name }} = reduce_sum(worker, {{ name }}) / f32(call.width);
{% endmacro %}
{% set deviation = "(opaque(input[base + column] - origin) - center)" %}
fn visit(worker: Worker) {
    let base = at(call.input, worker.row, worker.step);
{% if centered %}
    // Counting from the first value keeps the digits of a vector that lies far from zero.
    let origin = input[base];
{{ mean("center", "opaque(input[base + column] - origin)") }}
{% else %}
    let origin = 0.0;
    let center = 0.0;
{% endif %}
{{ mean("variance", deviation ~ " * " ~ deviation) }}
    let scale = keep_nan(variance, inverseSqrt(variance + call.epsilon));
{% if gradient is defined %}
    let gradients = at(call.gradient, worker.row, worker.step);
{{ mean("shift", "gradient[gradients + column]") if centered else "    let shift = 0.0;" }}
{{ mean("along", "gradient[gradients + column] * " ~ deviation ~ " * scale") }}
{% endif %}
    let valid = is_valid(worker.row, worker.step);
    for (var column = worker.lane; column < call.width && worker.writes; column += LANES) {
        var value = {{ deviation }} * scale;
{% if gradient is defined %}
        value = (gradient[gradients + column] - shift - value * along) * scale;
{% endif %}
        output[at(call.output, worker.row, worker.step) + column] = select(0.0, value, valid);
    }
}
