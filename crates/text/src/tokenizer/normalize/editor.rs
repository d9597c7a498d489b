//! Rewriting a text from left to right, while following where some of its characters go.

use std::ops::Range;

pub(super) struct Editor<'a> {
    text: &'a str,
    /// How much of `text` is accounted for in `out`.
    done: usize,
    out: String,
    /// The ascending offsets that still point into `text`.
    offsets: &'a mut [usize],
}

impl<'a> Editor<'a> {
    pub fn new(text: &'a str, offsets: &'a mut [usize]) -> Self {
        Self { text, done: 0, out: String::new(), offsets }
    }

    /// `range` comes after those of earlier calls. Offsets within it move to the start of its replacement.
    pub fn replace<T>(&mut self, range: Range<usize>, with: impl IntoIterator<Item = T>)
    where
        String: Extend<T>,
    {
        while let Some(offset) = self.take_offset_before(range.end) {
            *offset = self.out.len() + (*offset).min(range.start) - self.done;
        }
        self.out.push_str(&self.text[self.done..range.start]);
        self.out.extend(with);
        self.done = range.end;
    }

    /// Takes the rest of the text too, so nothing can be replaced after this.
    pub fn lowercase_ascii(&mut self) {
        self.replace(self.text.len()..self.text.len(), [""]);
        self.out.make_ascii_lowercase();
    }

    /// The new text, unless nothing was replaced.
    pub fn finish(self) -> Option<String> {
        if self.done == 0 && self.out.is_empty() {
            return None;
        }
        self.offsets.iter_mut().for_each(|offset| *offset = self.out.len() + *offset - self.done);
        Some(self.out + &self.text[self.done..])
    }

    fn take_offset_before(&mut self, end: usize) -> Option<&'a mut usize> {
        self.offsets.first().filter(|&&offset| offset < end)?;
        self.offsets.split_off_first_mut()
    }
}
