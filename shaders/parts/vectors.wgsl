// Gives each row and step LANES workers, and calls the kernel's `visit(worker)` in each.

const LANES = {{ lanes }}u;

// Workers past the end repeat the last vector without writing, so that all reach the barriers.
struct Worker { row: u32, step: u32, lane: u32, thread: u32, writes: bool }

var<workgroup> shares: array<f32, {{ threads }}>;

{% for name, combined in [["sum", "a + b"], ["max", "max(a, b)"]] %}
fn reduce_{{ name }}(worker: Worker, share: f32) -> f32 {
{% if lanes == 1 %}
    return share;
{% else %}
    workgroupBarrier();
    shares[worker.thread] = share;
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if worker.lane < reach {
            let a = shares[worker.thread];
            let b = shares[worker.thread + reach];
            shares[worker.thread] = {{ combined }};
        }
    }
    workgroupBarrier();
    return shares[worker.thread - worker.lane];
{% endif %}
}
{% endfor %}

// The softmax of `input` is `decay(x - largest) / total`.
struct Normaliser { largest: f32, total: f32 }

fn normaliser(worker: Worker) -> Normaliser {
    let base = at(call.input, worker.row, worker.step);
    var largest = -3.4e38;
    for (var column = worker.lane; column < call.width; column += LANES) {
        largest = max(largest, input[base + column]);
    }
    largest = reduce_max(worker, largest);
    var total = 0.0;
    for (var column = worker.lane; column < call.width; column += LANES) {
        let shifted = input[base + column] - largest;
        total += keep_nan(shifted, decay(shifted));
    }
    return Normaliser(largest, reduce_sum(worker, total));
}

fn probability(x: f32, scale: Normaliser) -> f32 {
    return keep_nan(scale.total, decay(x - scale.largest) / scale.total);
}

fn log_probability(x: f32, scale: Normaliser) -> f32 {
    return keep_nan(scale.total, (x - scale.largest) - log(scale.total));
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) count: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let wanted = open_workgroup(id, count) * {{ threads // lanes }}u + thread / LANES;
    let position = min(wanted, call.rows * call.steps - 1u);
    visit(Worker(position % call.rows, position / call.rows, thread % LANES, thread, position == wanted));
}
