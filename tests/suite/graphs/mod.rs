//! Models that are not chains, and the layers around the recurrent ones.

mod case;
mod draw;
mod fixtures;
mod random;
