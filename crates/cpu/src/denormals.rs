//! One floating-point mode on every thread.
//!
//! A library built with fast maths may leave a thread flushing denormal numbers to zero, and new threads inherit that.

#![allow(unsafe_code)]

/// Holds this thread in the IEEE default mode, which is the one that Rust assumes.
pub(crate) struct DefaultMode(control::Word);

impl DefaultMode {
    pub fn enter() -> Self {
        let before = control::read();
        control::write(control::DEFAULT);
        Self(before)
    }
}

impl Drop for DefaultMode {
    fn drop(&mut self) {
        control::write(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    pub const DEFAULT: Word = 0x1f80;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: this writes four bytes to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the mode is the default or the one that the thread had before.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack, readonly)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    pub const DEFAULT: Word = 0;

    pub fn read() -> Word {
        let word;
        // SAFETY: this only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the mode is the default or the one that the thread had before.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u8;
    pub const DEFAULT: Word = 0;

    pub fn read() -> Word {
        DEFAULT
    }

    pub fn write(_: Word) {}
}
