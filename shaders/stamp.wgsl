// Ends each submission by counting it. Some drivers report work that they gave up on as done.

@compute @workgroup_size(1)
fn main() {
    stamps[0] += 1u;
}
