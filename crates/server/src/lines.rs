//! The limits by which editors keep a completion short. They apply from its second line on.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::fields::Field;

#[derive(Clone, Debug)]
pub struct LineLimits {
    least_indent: usize,
    most_time: Option<Duration>,
    began: Option<Instant>,
    /// The indent of the current line, while it has nothing else.
    indent: Option<usize>,
}

impl LineLimits {
    pub fn read(body: &Field) -> Result<Option<Self>> {
        let least_indent = body.get("n_indent").count(0..=usize::MAX)?.unwrap_or(0);
        let milliseconds = body.get("t_max_predict_ms").optional::<i64>()?.filter(|&time| time > 0);
        let most_time = milliseconds.map(|time| Duration::from_millis(time as u64));
        Ok((least_indent > 0 || most_time.is_some()).then_some(Self {
            least_indent,
            most_time,
            began: None,
            indent: None,
        }))
    }

    /// Where in this next piece of a reply it must end, if anywhere.
    pub fn end_in(&mut self, text: &str) -> Option<usize> {
        let is_late = self.most_time.is_some_and(|most| self.began.get_or_insert_with(Instant::now).elapsed() > most);
        for (at, byte) in text.bytes().enumerate() {
            match (byte, &mut self.indent) {
                (b'\n', _) if is_late => return Some(at + 1),
                (b'\n', indent) => *indent = Some(0),
                (b' ' | b'\t', Some(indent)) => *indent += 1,
                (b'\r', _) => {}
                (_, Some(indent)) if *indent < self.least_indent => return Some(at),
                (_, indent) => *indent = None,
            }
        }
        None
    }
}
