//! The pause before a process is started again, or a connection made again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);

/// It is zero until the first failure, and doubles with each further one.
pub struct Backoff {
    pub pause: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn up_to(longest: Duration) -> Self {
        Self { pause: Duration::ZERO, longest }
    }

    /// Returns the new pause. If all `went_well` since the last failure, it starts again at the shortest.
    pub fn fail(&mut self, went_well: bool) -> Duration {
        self.pause = if went_well { FIRST } else { (self.pause * 2).clamp(FIRST, self.longest) };
        self.pause
    }
}
