// Ends each submission by counting it. Some drivers report work that they gave up on as done.

@compute @workgroup_size(1)
fn main() {
    fence_counter[0] += 1u;
}
