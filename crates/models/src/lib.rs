//! Internal to puna, with no stable API: checkpoints to plans.
