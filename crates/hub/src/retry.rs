//! Repeating what failed for a reason that may pass.

use std::time::Duration;

use crate::{Event, HubError, Progress, Result};

const LONGEST_DELAY: Duration = Duration::from_secs(60);

/// How patient a download is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// How many attempts in a row may fail without gaining a byte.
    pub attempts: u32,
    /// The first pause. Each later one is twice as long, up to a minute.
    pub first_delay: Duration,
    /// How long a connection may stay silent before it counts as failed.
    pub stall_timeout: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 5, first_delay: Duration::from_millis(500), stall_timeout: Duration::from_secs(30) }
    }
}

/// The end of one attempt.
pub(crate) enum Failure {
    Final(HubError),
    Transient { error: HubError, retry_after: Option<Duration>, gained: bool },
}

impl Failure {
    pub fn transient(error: HubError) -> Self {
        Self::Transient { error, retry_after: None, gained: false }
    }
}

impl From<HubError> for Failure {
    fn from(error: HubError) -> Self {
        Self::Final(error)
    }
}

impl Retry {
    pub(crate) fn run<T>(
        self,
        file: &str,
        progress: Progress,
        mut attempt: impl FnMut(Progress) -> Result<T, Failure>,
    ) -> Result<T> {
        let mut failures = 0;
        loop {
            let (error, retry_after, gained) = match attempt(progress) {
                Ok(value) => return Ok(value),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Transient { error, retry_after, gained }) => (error, retry_after, gained),
            };
            failures = if gained { 0 } else { failures + 1 };
            if failures >= self.attempts || retry_after.is_some_and(|delay| delay > LONGEST_DELAY) {
                return Err(error);
            }
            let backed_off = self.first_delay.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
            let delay = backed_off.min(LONGEST_DELAY).max(retry_after.unwrap_or_default());
            let cause = match error {
                HubError::Network { cause, .. } => cause,
                HubError::Status { status, .. } => format!("HTTP {status}"),
                HubError::Corrupt { reason, .. } => reason,
                other => other.to_string(),
            };
            progress(Event::Retrying { file, cause: &cause, delay });
            std::thread::sleep(delay);
        }
    }
}
