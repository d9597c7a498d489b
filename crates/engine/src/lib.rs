//! Internal to puna, with no stable API: the scheduler and its pages.
