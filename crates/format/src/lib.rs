//! Internal to puna, with no stable API: model files and their block encodings.
