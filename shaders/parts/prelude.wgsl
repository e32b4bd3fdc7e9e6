// Opens every kernel with the arguments and bindings that the planner gave it.
{% if cooperative is defined %}
enable f16;
enable wgpu_cooperative_matrix;
{% endif %}

// Where an array lies in its buffer, in scalars. A negative stride wraps around.
struct View { offset: u32, row: u32, step: u32, plane: u32 }

struct Call {
{% for name in views %}
    {{ name }}: View,
{% endfor %}
{% for argument in arguments %}
    {{ argument.name }}: {{ argument.scalar }},
{% endfor %}
}

@group(0) @binding(0) var<uniform> call: Call;
{% for binding in bindings %}
@group(0) @binding({{ loop.index + 1 }})
var<storage, {{ binding.access }}> {{ binding.name }}: array<{{ binding.element }}>;
{% endfor %}

const VALID = 1u;
const RESET_FORWARD = 2u;
const LAST = 8u;

// The third axis of the dispatch: a direction, or a part of a split sum.
var<private> plane: u32;

// Work can outgrow one axis of a dispatch, so workgroups are numbered across two.
fn open_workgroup(id: vec3u, count: vec3u) -> u32 {
    plane = id.z;
    return id.x + id.y * count.x;
}

fn at(view: View, row: u32, step: u32) -> u32 {
    return view.offset + row * view.row + step * view.step + plane * view.plane;
}

fn word_at(row: u32, step: u32) -> u32 {
{% if words is defined %}
    return words[at(call.words, row, step)];
{% else %}
    return VALID;
{% endif %}
}

fn is_valid(row: u32, step: u32) -> bool {
    return (word_at(row, step) & VALID) != 0u;
}

// Drivers assume that NaN never occurs, so comparisons cannot find it; its bits can.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn keep_nan(x: f32, result: f32) -> f32 {
    return select(result, x, is_nan(x));
}

{% if weights is defined %}
// The four weights from scalar 4·quad on. No kernel reads weights in any other way.
fn weight_quad(quad: u32) -> vec4f {
{% if weights.element == "vec2u" %}
    let halves = weights[quad];
    return vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y));
{% else %}
    return weights[quad];
{% endif %}
}
{% endif %}
