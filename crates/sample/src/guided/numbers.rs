//! Bounds and factors of numbers, in the forms that llguidance gets right.

use serde_json::{Map, Value, json};

/// llguidance holds numbers as doubles, which skip integers past this.
pub(super) const LARGEST_EXACT: f64 = ((1u64 << 53) - 1) as f64;
/// Its matcher has a state for each remainder.
const LARGEST_FACTOR: u64 = 4096;
/// With more, llguidance overflows 32 bits in working out a remainder.
const MOST_DECIMALS: usize = 8;

pub(super) fn check_factor(factor: &Value) -> Result<(), String> {
    let text = factor.as_f64().filter(|&factor| factor > 0.0).ok_or("it must be a number above 0")?.to_string();
    let is_short = text.split('.').nth(1).is_none_or(|fraction| fraction.len() <= MOST_DECIMALS);
    match text.replace('.', "").parse::<u64>() {
        Ok(..=LARGEST_FACTOR) if is_short => Ok(()),
        _ => Err(format!(
            "it may have {MOST_DECIMALS} decimals, and without its point must be at most {LARGEST_FACTOR}; ask for a count of units"
        )),
    }
}

/// Takes the bounds out of a checked `schema`, and returns a schema for them.
///
/// llguidance lets some exclusive bounds through, so they become inclusive ones just within. It also misses the numbers
/// that a bound's digits begin with, as 0.9 below 0.99, so those are listed.
pub(super) fn take_bounds(schema: &mut Map<String, Value>) -> Option<Value> {
    let mut take = |inclusive: &str, exclusive: &str, sign: f64| {
        let (plain, strict) =
            (schema.shift_remove(inclusive).and_then(|bound| bound.as_f64()), schema.shift_remove(exclusive));
        let strict = strict.and_then(|strict| if strict == true { plain } else { strict.as_f64() });
        let bounds = [plain.map(|bound| (sign * bound, false)), strict.map(|bound| (sign * bound, true))];
        bounds.into_iter().flatten().reduce(|a, b| if b.0 >= a.0 { b } else { a })
    };
    // The upper bound is negated, so that both are lower bounds.
    let (low, high) = (take("minimum", "exclusiveMinimum", 1.0), take("maximum", "exclusiveMaximum", -1.0));
    let step = 1e-9 * low.zip(high).map_or(1.0, |(low, high)| (-high.0 - low.0).clamp(1e-9, 1.0));
    let within = |(bound, is_strict): (f64, bool)| {
        if is_strict { (bound + step).max(bound + bound.abs() * 1e-15) } else { bound }
    };
    let (low, high) = (low.map(within), high.map(|high| 0.0 - within(high)));

    let bounds: Map<_, _> = [("minimum", low), ("maximum", high)]
        .into_iter()
        .filter_map(|(key, bound)| Some((key.into(), bound?.into())))
        .collect();
    let is_within = |number: &f64| low.is_none_or(|low| low <= *number) && high.is_none_or(|high| *number <= high);
    let beginnings = low.into_iter().chain(high).flat_map(|bound| {
        let text = bound.to_string();
        (text.find('.').unwrap_or(text.len())..=text.len())
            .filter_map(move |end| text[..end].parse::<f64>().ok())
            .filter(move |_| bound.fract() != 0.0)
    });
    let beginnings = beginnings.filter(is_within).map(|number| json!({"const": number + 0.0}));
    (!bounds.is_empty()).then(|| json!({"anyOf": Value::from_iter(std::iter::once(bounds.into()).chain(beginnings))}))
}
