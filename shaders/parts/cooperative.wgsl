// A DOWN × ACROSS tile of products on the device's matrix units, with f16 operands and f32 sums.
// Matrices are loaded straight from `halves` and `weights`, which are padded so that no load needs
// a test: with zeros along K, and with lines whose sums nobody reads. The kernel defines
// `first_line(block)`, where the weights of a block of SIZE columns start.
//
// Four subgroups divide the tile's rows and then K. Where a workgroup has more, because the driver
// chose small ones, the others repeat their work and store the same values.
{% set size, down, across, splits = cooperative.size, cooperative.down, cooperative.across, cooperative.splits %}
{% set matrix = "coop_mat" ~ size ~ "x" ~ size %}
{% set own_rows = down * splits // 4 %}

const SIZE = {{ size }}u;
const DOWN = {{ down }}u;
const ACROSS = {{ across }}u;
const THREADS = {{ cooperative.threads }}u;

var<workgroup> products: array<f32, {{ splits }}u * DOWN * ACROSS>;

// `first_row` is where the tile's rows start in `halves`, and `padded_k` is K with its padding.
fn multiply_tile(subgroup: u32, first_row: u32, row_stride: u32, padded_k: u32) {
    let split = subgroup % {{ splits }}u;
    let row = subgroup % 4u / {{ splits }}u * {{ own_rows }}u;
    let left = first_row + row * row_stride + split * SIZE;
{% for j in range(across // size) %}
    let right_{{ j }} = first_line({{ j }}u) + split * SIZE;
{% for i in range(own_rows // size) %}
    var sums_{{ i }}_{{ j }}: {{ matrix }}<f32, C>;
{% endfor %}{% endfor %}
    for (var k = 0u; k < padded_k; k += {{ cooperative.k_tile }}u) {
{% for ahead in range(0, cooperative.k_tile, size * splits) %}
        {
{% for i in range(own_rows // size) %}
            let a_{{ i }} = coopLoadT<{{ matrix }}<f16, A>>(&halves[left + {{ i * size }}u * row_stride + k + {{ ahead }}u], row_stride);
{% endfor %}
{% for j in range(across // size) %}
            let b_{{ j }} = coopLoad<{{ matrix }}<f16, B>>(&weights[right_{{ j }} + k + {{ ahead }}u], padded_k);
{% for i in range(own_rows // size) %}
            sums_{{ i }}_{{ j }} = coopMultiplyAdd(a_{{ i }}, b_{{ j }}, sums_{{ i }}_{{ j }});
{% endfor %}
{% endfor %}
        }
{% endfor %}
    }
{% for i in range(own_rows // size) %}{% for j in range(across // size) %}
    coopStoreT(sums_{{ i }}_{{ j }}, &products[(split * DOWN + row + {{ i * size }}u) * ACROSS + {{ j * size }}u], ACROSS);
{% endfor %}{% endfor %}
    workgroupBarrier();
}

fn product(row: u32, column: u32) -> f32 {
    let place = row * ACROSS + column;
    return products[place]{% for split in range(1, splits) %} + products[place + {{ split * down * across }}u]{% endfor %};
}
