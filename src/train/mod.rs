//! Backpropagation through time, and a small trainer.

mod engine;
