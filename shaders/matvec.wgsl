// The forward matrix product of a few positions, where a square tile would be mostly padding and
// leave most of the chip idle. A workgroup makes four outputs of LINES positions, and its threads
// take neighbouring vec4s of K.
{% include "parts/epilogue.wgsl" %}

const THREADS = {{ threads }}u;
const LINES = {{ lines }}u;
const PARTS = THREADS / LINES;

var<workgroup> partials: array<vec4f, LINES * THREADS>;

// Four inputs of a position, with zeros past K.
fn inputs(line: u32, first: u32) -> vec4f {
    let start = at(call.input, min(line, call.height - 1u), 0u);
{% if input.element == "f32" %}
    let values = vec4f({% for part in range(4) %}input[start + min(first + {{ part }}u, call.k - 1u)], {% endfor %});
    return select(vec4f(), values, first + vec4u(0u, 1u, 2u, 3u) < vec4u(call.k));
{% else %}
    return input[(start + first) / 4u];
{% endif %}
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let group = open_workgroup(id, count);
    let across = (call.width + 3u) / 4u;
    let origin = vec2u(group / across * LINES, group % across * 4u);
    let outputs = min(origin.y + vec4u(0u, 1u, 2u, 3u), vec4u(call.width - 1u));
{% for line in range(lines) %}
    var sums_{{ line }} = vec4f();
{% endfor %}
    for (var first = 4u * thread; first < call.k; first += 4u * THREADS) {
        let columns = mat4x4f({% for part in range(4) %}widen(weights[(at(call.weights, outputs[{{ part }}], 0u) + first) / 4u]), {% endfor %});
{% if weights.precision == "int8" %}
        let scales = input_scales(weights[(at(call.weights, call.width, 0u) + first) / 4u]);
{% endif %}
{% for line in range(lines) %}
        sums_{{ line }} += (inputs(origin.x + {{ line }}u, first){{ " * scales" if weights.precision == "int8" else "" }}) * columns;
{% endfor %}
    }

{% for line in range(lines) %}
    partials[{{ line }}u * THREADS + thread] = sums_{{ line }};
{% endfor %}
    workgroupBarrier();
    let line = thread / PARTS;
    let own = line * THREADS + thread % PARTS;
    partials[own] = partials[own]{% for part in range(1, lines) %} + partials[own + {{ part }}u * PARTS]{% endfor %};
    workgroupBarrier();
    if thread % PARTS == 0u {
        var sums = partials[own]{% for part in range(1, threads // lines) %} + partials[own + {{ part }}u]{% endfor %};
{% if weights.precision == "int8" %}
        sums *= vec4f({% for part in range(4) %}output_scale(outputs[{{ part }}]), {% endfor %});
{% endif %}
        store_vec4(origin.x + line, origin.y, sums + biases(origin.y), valid_bit(origin.x + line));
    }
}
