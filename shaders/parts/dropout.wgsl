{% include "parts/hash.wgsl" %}

// Zero where the hash is below the threshold, and otherwise the scale. `scalars` starts with the
// seed, and whether this pass drops anything.
fn dropout(layer: u32, row: u32, step: u32, column: u32, threshold: u32, scale: u32) -> f32 {
    let key = absorb(absorb(absorb(scalars[0], layer), row), step);
    return select(1.0, select(bitcast<f32>(scale), 0.0, absorb(key, column) < threshold), scalars[1] != 0u);
}
