//! Internal to puna, with no stable API: finding, downloading and caching models.
