//! Internal to puna, with no stable API: models as lists of operations.
