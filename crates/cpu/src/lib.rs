//! Internal to puna, with no stable API: the CPU back end.
