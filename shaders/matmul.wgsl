// A register-tiled matrix product. A workgroup makes a SIDE × SIDE tile, and each thread `blocks`²
// blocks of 4 × 4 within it. Operands pass through workgroup memory DEPTH deep, and the next
// slab is fetched into registers while this one is multiplied.
{% include "parts/operands.wgsl" %}
{% set quads = side // 4 %}
{% set lanes = quads // blocks %}
{# A long sum adds up each slab on its own first, which keeps its rounding within 1e-5. #}
{% set running = "part" if long else "sums" %}
{% set loaders = quads * depth // 4 %}

const SIDE = {{ side }}u;
const DEPTH = {{ depth }}u;
const QUADS = {{ quads }}u;
const LANES = {{ lanes }}u;

// Where the quad of four neighbouring lines at depth k lies. The XOR spreads the threads that
// write one column over the memory banks.
fn place(k: u32, quad: u32) -> u32 {
    return k * QUADS + (quad ^ ((k / 4u * {{ 32 // depth }}u) % QUADS));
}

{% for name, along_depth, first_loader in [
    ["left", form != "weight_gradient", 0],
    ["right", form == "forward", lanes * lanes - loaders]] %}
var<workgroup> {{ name }}_slab: array<vec4f, {{ quads * depth }}>;

// The 4 × 4 block that a thread moves, as (quad, depth). Neighbours read neighbouring memory.
fn {{ name }}_block(thread: u32) -> vec2u {
    let loader = thread - {{ first_loader }}u;
{% if along_depth %}
    return vec2u(loader / (DEPTH / 4u), loader % (DEPTH / 4u) * 4u);
{% else %}
    return vec2u(loader % QUADS, loader / QUADS * 4u);
{% endif %}
}

fn fetch_{{ name }}(thread: u32, origin: u32, slab: u32) -> mat4x4f {
    if thread - {{ first_loader }}u >= {{ loaders }}u {
        return mat4x4f();
    }
    let line = origin + 4u * {{ name }}_block(thread).x;
    let k = slab + {{ name }}_block(thread).y;
{% if along_depth %}
    return transpose(mat4x4f({% for i in range(4) %}{{ name }}_quad(line + {{ i }}u, k), {% endfor %}));
{% else %}
    return mat4x4f({% for i in range(4) %}{{ name }}_quad(k + {{ i }}u, line), {% endfor %});
{% endif %}
}

fn stage_{{ name }}(thread: u32, values: mat4x4f) {
    if thread - {{ first_loader }}u < {{ loaders }}u {
        let block = {{ name }}_block(thread);
{% for i in range(4) %}
        {{ name }}_slab[place(block.y + {{ i }}u, block.x)] = values[{{ i }}];
{% endfor %}
    }
}
{% endfor %}

@compute @workgroup_size(LANES * LANES)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let group = open_workgroup(id, count);
    let tiles_across = (call.width + SIDE - 1u) / SIDE;
    let origin = vec2u(group / tiles_across, group % tiles_across) * SIDE;
    let lane = vec2u(thread / LANES, thread % LANES);
    let start = {% if form == "weight_gradient" %}id.z * call.span{% else %}0u{% endif %};
    let end = min(start + call.span, call.depth);

{% for line in range(4 * blocks) %}{% for b in range(blocks) %}
    var sums_{{ line }}_{{ b }} = vec4f();
{% endfor %}{% endfor %}
    for (var slab = start; slab < end + DEPTH; slab += DEPTH) {
        var left = mat4x4f();
        var right = mat4x4f();
        if slab < end {
            left = fetch_left(thread, origin.x, slab);
            right = fetch_right(thread, origin.y, slab);
        }
{% if unroll == depth %}
        if slab > start {
            let k = 0u;
{% else %}
        for (var k = 0u; k < DEPTH && slab > start; k += {{ unroll }}u) {
{% endif %}
{% for line in range(4 * blocks) if long %}{% for b in range(blocks) %}
            var part_{{ line }}_{{ b }} = vec4f();
{% endfor %}{% endfor %}
{% for ahead in range(unroll) %}
            {
{% for b in range(blocks) %}
                let left_{{ b }} = left_slab[place(k + {{ ahead }}u, lane.x + {{ b * lanes }}u)];
                let right_{{ b }} = right_slab[place(k + {{ ahead }}u, lane.y + {{ b * lanes }}u)];
{% endfor %}
{% for line in range(4 * blocks) %}{% for b in range(blocks) %}
                {{ running }}_{{ line }}_{{ b }} = fma(vec4f(left_{{ line // 4 }}[{{ line % 4 }}]), right_{{ b }}, {{ running }}_{{ line }}_{{ b }});
{% endfor %}{% endfor %}
            }
{% endfor %}
{% for line in range(4 * blocks) if long %}{% for b in range(blocks) %}
            sums_{{ line }}_{{ b }} += part_{{ line }}_{{ b }};
{% endfor %}{% endfor %}
        }
        workgroupBarrier();
        stage_left(thread, left);
        stage_right(thread, right);
        workgroupBarrier();
    }

    // The copy is indexed at run time, so that the sums themselves can stay in registers.
    var finished = array({% for b in range(blocks) %}{% for line in range(4 * blocks) %}sums_{{ line }}_{{ b }}, {% endfor %}{% endfor %});
    for (var index = 0u; index < {{ 4 * blocks * blocks }}u; index++) {
        let block = vec2u(index / 4u % {{ blocks }}u, index / {{ 4 * blocks }}u);
        let corner = origin + 4u * (lane + block * LANES);
        store_quad(corner.x + index % 4u, corner.y, finished[index]);
    }
}
