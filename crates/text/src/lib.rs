//! Internal to puna, with no stable API: tokenizers and chat templates.
