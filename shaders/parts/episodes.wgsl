// A row's valid steps, numbered by their rank, and the episodes that they fall into. With no table
// from ranks.wgsl, all `call.source_steps` steps are valid and there is one episode.

struct Episode { first: u32, count: u32, has_history: bool }

{% for name, field, plain in [["rank_at", 0, "index"], ["episode_at", 1, "0u"], ["step_of_rank", 2, "index"], ["episode_start", 3, "index * call.source_steps"]] %}
fn {{ name }}(row: u32, index: u32) -> u32 {
    return {% if ranks is defined %}ranks[at(call.ranks, row, index) + {{ field }}u]{% else %}{{ plain }}{% endif %};
}

{% endfor %}
fn valid_steps(row: u32) -> u32 {
    return rank_at(row, call.source_steps);
}

fn episode(row: u32, index: u32) -> Episode {
    let first = episode_start(row, index);
    return Episode(first, episode_start(row, index + 1u) - first, index == 0u);
}
{% if scope is defined %}

// The steps that a gather reads, for a result or a source in the episode of this index.
fn scope(row: u32, own: u32) -> Episode {
{% if scope == "own" %}
    return episode(row, own);
{% elif scope == "last" %}
    return episode(row, episode_at(row, call.source_steps));
{% else %}
    return Episode(0u, valid_steps(row), true);
{% endif %}
}

// The step that is read in place of one that may lie outside an episode.
fn folded(step: i32, last: i32) -> i32 {
{% if outside == "reflect" %}
    return select(abs(step), 2 * last - step, step > last);
{% elif outside == "edge" %}
    return max(min(step, last), 0);
{% else %}
    return step;
{% endif %}
}

// The step of an episode that the first tap of its first result reads.
fn anchor(steps: Episode) -> i32 {
    let step = bitcast<i32>(call.anchor) + i32(call.from_end * steps.count);
    return select(step, max(step, 0), call.clamped != 0u);
}
{% endif %}
