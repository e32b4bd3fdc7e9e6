//! Models that are not chains, and the layers around the recurrent ones.

mod calls;
pub mod case;
pub mod draw;
mod fixtures;
mod random;
mod recorded;
mod refusals;
mod saved;
