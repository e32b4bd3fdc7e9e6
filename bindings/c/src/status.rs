//! Errors and panics as codes with a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use wgpu_rnn::{Error, Result};

/// How a call ended. `wgpu_rnn_last_error` names the cause of a failure.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WgpuRnnStatus {
    /// It succeeded.
    Ok = 0,
    /// A pointer is null, or an argument makes no sense.
    InvalidArgument = 1,
    /// An array has the wrong size, or a size is past a limit.
    WrongSize = 2,
    /// The library, this build of it or this model cannot do that.
    Unsupported = 3,
    /// A model file is damaged, or is not a model file.
    BadFormat = 4,
    /// A file could not be read.
    Io = 5,
    /// Memory was refused.
    OutOfMemory = 6,
    /// There is no GPU, or it failed.
    Gpu = 7,
    /// A bug in the library. Free the handles that the call was given.
    Internal = 8,
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// The message of this thread's latest failure, in UTF-8, or "". It is valid until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn wgpu_rnn_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The body of every function. It allocates nothing unless the work fails.
pub(crate) fn guard(work: impl FnOnce() -> Result<()>) -> WgpuRnnStatus {
    let (status, text) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return WgpuRnnStatus::Ok,
        Ok(Err(error)) => (status_of(&error), error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            (WgpuRnnStatus::Internal, format!("internal error: {text}"))
        }
    };
    let text = CString::new(text.replace('\0', "\\0")).unwrap_or_default();
    // A thread that is ending has no place for a message.
    let _ = MESSAGE.try_with(|message| message.replace(text));
    status
}

fn status_of(error: &Error) -> WgpuRnnStatus {
    match error {
        Error::Shape { .. } | Error::Length { .. } | Error::TooLarge { .. } => {
            WgpuRnnStatus::WrongSize
        }
        Error::Unsupported(_) | Error::NotStreamable { .. } => WgpuRnnStatus::Unsupported,
        Error::Format(_) => WgpuRnnStatus::BadFormat,
        Error::Io { .. } => WgpuRnnStatus::Io,
        Error::OutOfMemory(_) => WgpuRnnStatus::OutOfMemory,
        Error::NoAdapter(_) | Error::DeviceLost(_) | Error::Gpu(_) => WgpuRnnStatus::Gpu,
        _ => WgpuRnnStatus::InvalidArgument,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code_and_a_message() {
        assert_eq!(guard(|| panic!("a\0b")), WgpuRnnStatus::Internal);
        assert_eq!(MESSAGE.take().to_str(), Ok("internal error: a\\0b"));
    }
}
