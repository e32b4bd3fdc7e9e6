// Gives each row and step a team of lanes, and calls the kernel's `visit(team)` in every lane.

const LANES = {{ lanes }}u;

// A team past the end repeats the last vector without writing, so that all reach the barriers.
struct Team { row: u32, step: u32, lane: u32, thread: u32, writes: bool }

var<workgroup> shares: array<f32, {{ threads }}>;

{% for name, combined in [["sum", "a + b"], ["max", "max(a, b)"]] %}
fn team_{{ name }}(team: Team, share: f32) -> f32 {
{% if lanes == 1 %}
    return share;
{% else %}
    workgroupBarrier();
    shares[team.thread] = share;
    for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if team.lane < reach {
            let a = shares[team.thread];
            let b = shares[team.thread + reach];
            shares[team.thread] = {{ combined }};
        }
    }
    workgroupBarrier();
    return shares[team.thread - team.lane];
{% endif %}
}
{% endfor %}

// The softmax of `input` is `decay(x - largest) / total`.
struct Normaliser { largest: f32, total: f32 }

fn normaliser(team: Team) -> Normaliser {
    let base = at(call.input, team.row, team.step);
    var largest = -3.4e38;
    for (var column = team.lane; column < call.width; column += LANES) {
        largest = max(largest, input[base + column]);
    }
    largest = team_max(team, largest);
    var total = 0.0;
    for (var column = team.lane; column < call.width; column += LANES) {
        let shifted = input[base + column] - largest;
        total += keep_nan(shifted, decay(shifted));
    }
    return Normaliser(largest, team_sum(team, total));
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
    let site = min(wanted, call.rows * call.steps - 1u);
    visit(Team(site % call.rows, site / call.rows, thread % LANES, thread, site == wanted));
}
