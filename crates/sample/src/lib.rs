//! Internal to puna, with no stable API: choosing the next token.
