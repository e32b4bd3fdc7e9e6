// Takes each row's valid steps into its last one, its sum or its largest values. Unless it is
// `fresh`, it goes on from what `output` and `extra` hold. `found` marks the rows with a valid step.

const COLUMNS = {{ columns }}u;
const LANES = {{ threads // columns }}u;

// A value, and the step that it came from, counted from 1. With 0 there was none.
struct Part { value: f32, step: u32 }

var<workgroup> parts: array<Part, {{ threads }}>;

fn join(a: Part, b: Part) -> Part {
{% if reduction == "sum" %}
    return Part(a.value + b.value, max(a.step, b.step));
{% else %}
{% if reduction == "max" %}
    let better = is_nan(b.value) || (!is_nan(a.value) && (b.value > a.value || (b.value == a.value && b.step < a.step)));
{% else %}
    let better = true;
{% endif %}
    if b.step != 0u && (a.step == 0u || better) {
        return b;
    }
    return a;
{% endif %}
}

// Kahan's sum. `opaque` keeps fast maths from simplifying what rounding took to zero.
fn add(total: ptr<function, f32>, lost: ptr<function, f32>, value: f32) {
    let addend = opaque(value + *lost);
    let after = *total + addend;
    let finite = (bitcast<u32>(after) & 0x7f800000u) != 0x7f800000u;
    *lost = select(0.0, addend - opaque(opaque(after) - *total), finite);
    *total = after;
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let group = open_workgroup(id, count);
    let row = group % call.rows;
    let column = group / call.rows * COLUMNS + thread % COLUMNS;
    let lane = thread / COLUMNS;
    var part = Part(0.0, 0u);
    var total = 0.0;
    var lost = 0.0;
    for (var step = lane; step < call.steps && column < call.width; step += LANES) {
        if (flags_at(row, step) & {{ "LAST" if reduction == "last" and flags is defined else "VALID" }}) != 0u {
            let next = Part(input[at(call.input, row, step) + column], call.first_step + step + 1u);
{% if reduction == "sum" %}
            add(&total, &lost, next.value);
            part = Part(total, next.step);
{% else %}
            part = join(part, next);
{% endif %}
        }
    }
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        parts[thread] = part;
        workgroupBarrier();
        if lane < reach {
            part = join(part, parts[thread + reach * COLUMNS]);
        }
        workgroupBarrier();
    }
    if lane != 0u || column >= call.width || (part.step == 0u && call.fresh == 0u) {
        return;
    }
    let index = at(call.output, row, 0u) + column;
{% if extra is defined %}
    let more = at(call.extra, row, 0u) + column;
    var before = Part(0.0, 0u);
    if call.fresh == 0u {
        before = Part(output[index], extra[more]);
    }
{% endif %}
{% if reduction == "sum" %}
    total = before.value;
    lost = bitcast<f32>(before.step);
    add(&total, &lost, part.value);
    output[index] = total;
    extra[more] = bitcast<u32>(lost);
{% elif reduction == "max" %}
    let best = join(before, part);
    output[index] = best.value;
    extra[more] = best.step;
{% else %}
    output[index] = part.value;
{% endif %}
{% if found is defined %}
    if column == 0u {
        found[at(call.found, row, 0u)] = select(0u, VALID, part.step != 0u);
    }
{% endif %}
}
