// Opens every kernel with the arguments and bindings that the planner gave it.
{% if "f16" in bindings | map(attribute="element") | list %}
enable f16;
{% endif %}
{% if cooperative is defined %}
enable wgpu_cooperative_matrix;
{% endif %}

// Where an array lies in its buffer, in scalars. A negative stride wraps around.
struct View { offset: u32, row: u32, step: u32, z: u32 }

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
const RESET_REVERSE = 4u;
const LAST = 8u;

// The third axis of the dispatch: a direction, or a split-K index.
var<private> z: u32;

// Work can outgrow one axis of a dispatch, so workgroups are numbered across two.
fn open_workgroup(id: vec3u, count: vec3u) -> u32 {
    z = id.z;
    return id.x + id.y * count.x;
}

fn at(view: View, row: u32, step: u32) -> u32 {
    return view.offset + row * view.row + step * view.step + z * view.z;
}

fn flags_at(row: u32, step: u32) -> u32 {
{% if flags is defined %}
    return flags[at(call.flags, row, step)];
{% else %}
    return VALID;
{% endif %}
}

fn is_valid(row: u32, step: u32) -> bool {
    return (flags_at(row, step) & VALID) != 0u;
}

// Drivers assume that NaN never occurs, so comparisons cannot find it; its bits can.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn keep_nan(x: f32, result: f32) -> f32 {
    return select(result, x, is_nan(x));
}

{% if "zero" in arguments | map(attribute="name") | list %}
// `x`, but not to the compiler, which must have it here and can assume nothing of the result.
fn opaque(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ call.zero);
}

fn opaque4(x: vec4f) -> vec4f {
    return vec4f(opaque(x.x), opaque(x.y), opaque(x.z), opaque(x.w));
}

{% endif %}
{% if weights is defined and cooperative is undefined %}
// Four weights, from the form in which they are stored.
fn widen(stored: {{ weights.element }}) -> vec4f {
{% if weights.precision == "f16" %}
    return vec4f(unpack2x16float(stored.x), unpack2x16float(stored.y));
{% elif weights.precision == "bf16" %}
    return bitcast<vec4f>(vec4u(stored.x << 16u, stored.x & 0xffff0000u, stored.y << 16u, stored.y & 0xffff0000u));
{% elif weights.precision == "int8" %}
    // Codes: their sums are scaled afterwards.
    return vec4f(bitcast<vec4i>(vec4u(stored) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
{% else %}
    return stored;
{% endif %}
}
{% if weights.precision == "int8" %}

// The scales of four inputs, from their exponents in the line after the last output's.
fn input_scales(exponents: u32) -> vec4f {
    return bitcast<vec4f>(((vec4u(exponents) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u)) << vec4u(23u));
}

// The last word of a line of int8 weights.
fn output_scale(line: u32) -> f32 {
    return bitcast<f32>(weights[at(call.weights, line + 1u, 0u) / 4u - 1u]);
}
{% endif %}
{% endif %}
