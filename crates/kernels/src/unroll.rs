//! Loops that must be unrolled, whatever the compiler thinks of their size.

/// Runs `$body` for each `$index` below `$count`, a constant of at most 16, with the index known at compile time.
macro_rules! unroll {
    ($index:ident < $count:expr => $body:expr) => {
        $crate::unroll::unroll!(@each $index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@each $index:ident, $count:expr, $body:expr, $($value:literal)*) => {{
        const { assert!($count <= 16) };
        #[allow(unused_mut, reason = "only some bodies change what they capture")]
        let mut body = std::convert::identity(#[inline(always)] |$index: usize| $body);
        $(if const { $value < $count } { body($value); })*
    }};
}
pub(crate) use unroll;

/// Runs `$body` for each `$index` below `$count`, unrolled `$period` at a time. Compile time grows with the square of
/// what is unrolled.
macro_rules! unroll_by {
    ($period:expr, $index:ident < $count:expr => $body:expr) => {
        for outer in 0..$count / $period {
            $crate::unroll::unroll!(inner < $period => {
                let $index = outer * $period + inner;
                $body
            });
        }
    };
}
pub(crate) use unroll_by;

/// Evaluates `$body` with the constant `$constant` equal to `$count`, which is from 1 to the constant `$most` (up to 6).
macro_rules! with_constant {
    ($constant:ident = $count:expr, at most $most:expr => $body:expr) => {
        $crate::unroll::with_constant!(@each $constant, $count, $most, $body, 1 2 3 4 5 6)
    };
    (@each $constant:ident, $count:expr, $most:expr, $body:expr, $($value:literal)*) => {
        match $count {
            $($value => if const { $value <= $most } { const $constant: usize = $value; $body } else { unreachable!() },)*
            _ => unreachable!(),
        }
    };
}
pub(crate) use with_constant;

/// Cuts `0..count` into the fewest runs of at most `most`, as equal as can be, since a short tile is a slow one.
#[inline(always)]
pub(crate) fn even_runs(count: usize, most: usize) -> impl ExactSizeIterator<Item = std::ops::Range<usize>> {
    let runs = count.div_ceil(most);
    let short = (runs * most - count).checked_div(runs).unwrap_or(0);
    let (length, longer) = (most - short - 1, count - runs * (most - short - 1));
    (0..runs).map(move |run| run * length + run.min(longer)..(run + 1) * length + (run + 1).min(longer))
}

#[cfg(test)]
mod tests {
    #[test]
    fn even_runs_cover_everything_once() {
        for (count, most) in (0..40).flat_map(|count| (1..=6).map(move |most| (count, most))) {
            let runs: Vec<_> = super::even_runs(count, most).collect();
            assert!(runs.iter().cloned().flatten().eq(0..count));
            assert!(runs.iter().all(|run| (1..=most).contains(&run.len()) && runs[0].len() - run.len() <= 1));
        }
    }
}
