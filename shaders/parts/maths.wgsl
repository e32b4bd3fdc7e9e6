{# Plain functions on the whole range of f32, each within 5e-7 relative to its result. WGSL leaves
   infinite and NaN results undefined, so those are put together from bits. #}
const SIGN_BIT = 0x80000000u;

const INFINITY_BITS = 0x7f800000u;

const NAN_BITS = 0x7fc00000u;

// ln 2 in two parts, of which the first times any exponent is exact.
const LN_2 = vec2f(0.693359375, -2.1219444e-4);

fn replace_bits(x: f32, bits: u32, condition: bool) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(x), bits, condition));
}

// The built-in exp loses two units in the last place for each unit of its argument, so it gets only
// the remainder after a power of two. Subnormal results are zero.
fn exp_full_range(x: f32) -> f32 {
    let bounded = clamp(x, -88.0, 89.0);
    let exponent = round(bounded * 1.442695);
    // The `min` changes nothing, but keeps fast maths from adding the two parts of ln 2 first.
    let rest = min(bounded - exponent * LN_2.x, 1.0) - exponent * LN_2.y;
    let bits = bitcast<u32>(exp(rest)) + (bitcast<u32>(i32(exponent)) << 23u);
    return bitcast<f32>(select(select(bits, INFINITY_BITS, x > 88.72283), 0u, x < -87.33654));
}

// The built-in log has only an absolute bound near 1, and may take a subnormal for zero.
fn log_full_range(x: f32) -> f32 {
    let given = bitcast<u32>(x);
    let subnormal = given < 0x00800000u;
    // With a mantissa from √½ to √2, the exponent is zero on both sides of 1 and nothing cancels.
    let least_mantissa = 0x3f3504f3u;
    let bits = select(given, bitcast<u32>(f32(given)), subnormal) + (0x3f800000u - least_mantissa);
    let exponent = f32(bits >> 23u) - select(127.0, 276.0, subnormal);
    let mantissa = bitcast<f32>((bits & 0x007fffffu) + least_mantissa);
    let y = fma(exponent, LN_2.x, fma(exponent, LN_2.y, log1p(mantissa - 1.0)));
    let beyond = replace_bits(y, select(NAN_BITS, given, given == INFINITY_BITS), given >= INFINITY_BITS);
    return replace_bits(beyond, SIGN_BIT | INFINITY_BITS, (given & ~SIGN_BIT) == 0u);
}

fn sqrt_full_range(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    let root = replace_bits(sqrt(x), bits, x == 0.0 || bits == INFINITY_BITS);
    return replace_bits(root, NAN_BITS, bits > SIGN_BIT);
}

// For a positive numerator.
fn divide_full_range(numerator: f32, x: f32) -> f32 {
    return keep_nan(x, replace_bits(numerator / x, (bitcast<u32>(x) & SIGN_BIT) | INFINITY_BITS, x == 0.0));
}
