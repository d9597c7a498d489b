//! Random bits as a function of seed and position, so that recomputing a position repeats its draw.

/// A number below `bound`, uniform to within `bound / 2^64`.
pub(crate) fn draw_below(bound: u64, seed: u64, position: u64) -> u64 {
    // Scrambling the seed first keeps the streams of neighbouring seeds apart.
    let bits = split_mix(split_mix(seed, 0), position);
    ((u128::from(bits) * u128::from(bound)) >> 64) as u64
}

/// Output number `index` of SplitMix64 (Steele, Lea and Flood, 2014) started from `seed`.
fn split_mix(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}
