//! Waiting for a backend from synchronous code.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::Result;

/// Runs a future to its end. One that is ready at once, as all CPU work is, costs no allocation
/// and no lock.
pub(crate) fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let mut future = pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending if cfg!(target_family = "wasm") => Err(crate::Error::Unsupported(
            "a browser cannot block on the GPU; use the methods that end in `_async`".into(),
        )),
        Poll::Pending => pollster::block_on(future),
    }
}
