// The same hash as the host's, so that every backend draws the same random numbers.
fn scramble(key: u32) -> u32 {
    var value = key + 0x9e3779b9u;
    value = (value ^ (value >> 16u)) * 0x85ebca6bu;
    value = (value ^ (value >> 13u)) * 0xc2b2ae35u;
    return value ^ (value >> 16u);
}

fn absorb(key: u32, part: u32) -> u32 {
    return scramble(scramble(key) ^ part);
}
