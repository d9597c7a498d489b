//! Choosing an instruction set at run time.

use std::fmt;
use std::str::FromStr;

use crate::simd::{self, Simd};

/// Lists the instruction sets, slowest first, and defines `dispatch!` over them.
macro_rules! instruction_sets {
    ($($(#[$only:meta])? $variant:ident: $token:ty,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Token {
            $($(#[$only])? $variant($token),)*
        }

        fn detected() -> impl Iterator<Item = Token> {
            [$($(#[$only])? <$token>::detect().map(Token::$variant),)*].into_iter().flatten()
        }

        /// Evaluates `$body` with `$s` bound to the token of `$isa`.
        macro_rules! dispatch {
            ($isa:expr, $s:ident => $body:expr) => {
                match $isa.0 {
                    $($(#[$only])? $crate::isa::Token::$variant($s) => $body,)*
                }
            };
        }
        pub(crate) use dispatch;
    };
}

instruction_sets! {
    Portable: simd::Portable,
    #[cfg(target_arch = "x86_64")] Avx2: simd::Avx2<false>,
    #[cfg(target_arch = "x86_64")] AvxVnni: simd::Avx2<true>,
    #[cfg(target_arch = "x86_64")] Avx512: simd::Avx512,
    #[cfg(target_arch = "x86_64")] Avx512Bf16: simd::Avx512<true>,
}

/// Runs `$body`, force-inlined, with the instructions of `$isa` enabled and `$s` bound to its token.
macro_rules! vectorize {
    ($isa:expr, $s:ident => $body:expr) => {
        $crate::isa::dispatch!($isa, $s => $crate::simd::Simd::enter($s, #[inline(always)] || $body))
    };
}
pub(crate) use vectorize;

/// The variable that forces an instruction set.
const VARIABLE: &str = "PUNA_ISA";

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(pub(crate) Token);

/// A name that is not that of an instruction set of this CPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not an instruction set of this CPU; set {VARIABLE} to one of {choices}, or leave it unset")]
pub struct IsaError {
    name: String,
    choices: String,
}

impl Isa {
    /// All that this CPU has, slowest first.
    pub fn available() -> Vec<Self> {
        detected().map(Self).collect()
    }

    /// The one that `PUNA_ISA` names, or else the fastest.
    pub fn detect() -> Result<Self, IsaError> {
        match std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse(),
            None => Ok(Self(detected().last().unwrap_or(Token::Portable(simd::Portable)))),
        }
    }

    /// Whether BF16 matrices round their input to BF16. This is the one way in which instruction sets differ in bits.
    pub fn rounds_to_bf16(self) -> bool {
        fn of<S: Simd>(_: S) -> bool {
            S::BF16_DOT
        }
        dispatch!(self, s => of(s))
    }

    fn name(self) -> &'static str {
        fn of<S: Simd>(_: S) -> &'static str {
            S::NAME
        }
        dispatch!(self, s => of(s))
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = IsaError;

    fn from_str(name: &str) -> Result<Self, IsaError> {
        let available = Self::available();
        available.iter().copied().find(|isa| isa.name().eq_ignore_ascii_case(name)).ok_or_else(|| IsaError {
            name: name.to_owned(),
            choices: available.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", "),
        })
    }
}
