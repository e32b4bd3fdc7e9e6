// Closes the gaps that masked steps leave among a product's positions. Within each run of RUN
// positions the valid ones come first, so the run's last tiles have nothing to multiply. Each
// workgroup lists what it needs from the run's flags, which takes no dispatch and no buffer.
const RUN = {{ run_length }}u;
const RUN_WORDS = RUN / 32u;
const LISTED = {{ run_length if splits else side }}u;

// A bit for each position of the run, and the valid positions before each word of those.
var<workgroup> valid_words: array<atomic<u32>, RUN_WORDS>;
var<workgroup> valid_before: array<u32, RUN_WORDS + 1u>;
var<workgroup> listed: array<u32, LISTED>;

// Lists the positions of the run from `first` on in that order, but for the `skipped` first ones.
// Those from `end` on come last of all. Gives the number that are valid.
fn pack_run(thread: u32, first: u32, end: u32, skipped: u32) -> u32 {
    if thread < RUN_WORDS {
        atomicStore(&valid_words[thread], 0u);
    }
    workgroupBarrier();
{% for start in range(0, run_length, threads) %}
    {
        let index = {{ start }}u + thread;
        let position = min(first + index, end - 1u);
        let is_set = is_valid(position % call.rows, position / call.rows) && first + index < end;
        atomicOr(&valid_words[index / 32u], u32(is_set) << (index % 32u));
    }
{% endfor %}
    workgroupBarrier();
    if thread <= RUN_WORDS {
        valid_before[thread] = 0u{% for word in range(run_length // 32) %} + select(0u, countOneBits(atomicLoad(&valid_words[{{ word }}])), {{ word }}u < thread){% endfor %};
    }
    let valid = workgroupUniformLoad(&valid_before[RUN_WORDS]);
{% for start in range(0, run_length, threads) %}
    {
        let index = {{ start }}u + thread;
        let bits = atomicLoad(&valid_words[index / 32u]) << (31u - index % 32u);
        let earlier = valid_before[index / 32u] + countOneBits(bits << 1u);
        let rank = select(valid + index - earlier, earlier, (bits >> 31u) == 1u) - skipped;
        if rank < LISTED {
            listed[rank] = first + index;
        }
    }
{% endfor %}
    workgroupBarrier();
    return valid;
}
