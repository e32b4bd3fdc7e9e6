// The two operands and the result of a matrix product, `height × width` over `depth`:
//
//   forward           output[site][n] = activate(Σ input[site][k] · weights[n][k] + bias[n])
//   input gradient    output[site][n] = Σ input[site][k] · weights[k][n]
//   weight gradient   output[plane][m][n] = Σ input[site][m] · other[site][n], over `span` sites
//
// A site is a row and a step. Each operand is read in quads along the lines it is stored in.
{% from "parts/activations.wgsl" import define %}
{% include "parts/functions.wgsl" %}
{{ define("activate", activation) }}

{% macro site_reader(name, array, lines, length, masked) %}
fn {{ name }}(site: u32, first: u32) -> vec4f {
    let row = site % call.rows;
    let step = site / call.rows;
    if site >= {{ lines }} || first >= {{ length }}{% if masked %} || !is_valid(row, step){% endif %} {
        return vec4f();
    }
    let index = at(call.{{ array.name }}, row, step) + first;
{% if array.element == "vec4f" %}
    return {{ array.name }}[index / 4u];
{% else %}
    let most = {{ length }} - first - 1u;
    let quad = vec4f({% for part in range(4) %}{{ array.name }}[index + min({{ part }}u, most)], {% endfor %});
    return select(vec4f(), quad, vec4u(0u, 1u, 2u, 3u) <= vec4u(most));
{% endif %}
}
{% endmacro %}

{% if form == "weight_gradient" %}
{{ site_reader("left_quad", input, "call.depth", "call.height", false) }}
// Padding may hold NaN, which even a zero gradient would pass on.
{{ site_reader("right_quad", other, "call.depth", "call.width", true) }}
{% else %}
{{ site_reader("left_quad", input, "call.height", "call.depth", false) }}

fn right_quad(line: u32, first: u32) -> vec4f {
    let size = {% if form == "forward" %}vec2u(call.width, call.depth){% else %}vec2u(call.depth, call.width){% endif %};
    if line >= size.x || first >= size.y {
        return vec4f();
    }
    return weight_quad((at(call.weights, line, 0u) + first) / 4u);
}
{% endif %}

fn finish(column: u32, sum: f32) -> f32 {
    return activate(sum{% if bias is defined %} + bias[at(call.bias, 0u, 0u) + min(column, call.width - 1u)]{% endif %});
}

fn store_quad(line: u32, first: u32, sums: vec4f) {
    if line >= call.height || first >= call.width {
        return;
    }
    var quad = vec4f({% for part in range(4) %}finish(first + {{ part }}u, sums[{{ part }}]), {% endfor %});
{% if form == "weight_gradient" %}
    let index = at(call.output, line, 0u) + first;
{% else %}
    let index = at(call.output, line % call.rows, line / call.rows) + first;
    quad = select(vec4f(), quad, is_valid(line % call.rows, line / call.rows));
{% endif %}
{% if output.element == "vec4f" %}
    output[index / 4u] = quad;
{% else %}
{% for part in range(4) %}
    if first + {{ part }}u < call.width { output[index + {{ part }}u] = quad[{{ part }}]; }
{% endfor %}
{% endif %}
}
