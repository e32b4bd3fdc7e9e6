// A DOWN × ACROSS tile of products on the device's matrix units, with f16 operands and f32 sums.
// The kernel defines `left_quad(line, k)` and `right_quad(line, k)`. Four subgroups take a quarter
// each; where a workgroup has more, the others repeat their work and store the same values.
{% set size, down, across, slab = cooperative.size, cooperative.down, cooperative.across, cooperative.slab %}
{% set threads = cooperative.threads %}
{% set matrix = "coop_mat" ~ size ~ "x" ~ size %}
{% set operands = [["left", down, "x"], ["right", across, "y"]] %}

const DOWN = {{ down }}u;
const ACROSS = {{ across }}u;
const THREADS = {{ threads }}u;
const SLAB = {{ slab }}u;
// Lines 16 bytes further apart than they are long start in different memory banks.
const PITCH = SLAB + 8u;

var<workgroup> left_slab: array<f16, DOWN * PITCH>;
var<workgroup> right_slab: array<f16, ACROSS * PITCH>;
var<workgroup> products: array<f32, DOWN * ACROSS>;

// The line and depth of a thread's quad in each round of loading a slab.
fn quad_place(thread: u32, round: u32) -> vec2u {
    let quad = thread + round * THREADS;
    return vec2u(quad / (SLAB / 4u), quad % (SLAB / 4u) * 4u);
}

fn multiply_tile(thread: u32, subgroup: u32, origin: vec2u, depth: u32) {
    let corner = vec2u(subgroup / 2u % 2u * DOWN, subgroup % 2u * ACROSS) / 2u;
{% for i in range(down // 2 // size) %}{% for j in range(across // 2 // size) %}
    var sums_{{ i }}_{{ j }}: {{ matrix }}<f32, C>;
{% endfor %}{% endfor %}
{% for name, lines, axis in operands %}{% for round in range(lines * slab // 4 // threads) %}
    let {{ name }}_place_{{ round }} = quad_place(thread, {{ round }}u);
    var {{ name }}_next_{{ round }} = {{ name }}_quad(origin.{{ axis }} + {{ name }}_place_{{ round }}.x, {{ name }}_place_{{ round }}.y);
{% endfor %}{% endfor %}
    for (var next_slab = SLAB; next_slab < depth + SLAB; next_slab += SLAB) {
        // The next slab is fetched while this one is multiplied.
{% for name, lines, axis in operands %}{% for round in range(lines * slab // 4 // threads) %}
{% set place = name ~ "_place_" ~ round %}
{% for part in range(4) %}
        {{ name }}_slab[{{ place }}.x * PITCH + {{ place }}.y + {{ part }}u] = f16({{ name }}_next_{{ round }}[{{ part }}]);
{% endfor %}
        {{ name }}_next_{{ round }} = {{ name }}_quad(origin.{{ axis }} + {{ place }}.x, next_slab + {{ place }}.y);
{% endfor %}{% endfor %}
        workgroupBarrier();
        for (var k = 0u; k < SLAB; k += {{ size }}u) {
{% for j in range(across // 2 // size) %}
            let right_{{ j }} = coopLoad<{{ matrix }}<f16, B>>(&right_slab[(corner.y + {{ j * size }}u) * PITCH + k], PITCH);
{% endfor %}
{% for i in range(down // 2 // size) %}
            let left_{{ i }} = coopLoadT<{{ matrix }}<f16, A>>(&left_slab[(corner.x + {{ i * size }}u) * PITCH + k], PITCH);
{% for j in range(across // 2 // size) %}
            sums_{{ i }}_{{ j }} = coopMultiplyAdd(left_{{ i }}, right_{{ j }}, sums_{{ i }}_{{ j }});
{% endfor %}
{% endfor %}
        }
        workgroupBarrier();
    }
{% for i in range(down // 2 // size) %}{% for j in range(across // 2 // size) %}
    coopStoreT(sums_{{ i }}_{{ j }}, &products[(corner.x + {{ i * size }}u) * ACROSS + corner.y + {{ j * size }}u], ACROSS);
{% endfor %}{% endfor %}
    workgroupBarrier();
}
