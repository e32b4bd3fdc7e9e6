//! The caller's pointers as references. A nullable pointer to one value is an `Option` already.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use wgpu_rnn::{Error, Result};

use crate::status::{WgpuRnnStatus, guard};

pub(crate) fn required<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::Invalid(format!("`{name}` is null")))
}

/// Checks all that can be checked about an array. An empty one may be null.
pub(crate) fn checked<T>(name: &str, start: *const T, count: usize) -> Result<*mut [T]> {
    if count == 0 {
        return Ok(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0));
    }
    required(name, (!start.is_null()).then_some(()))?;
    if !start.is_aligned() {
        return Err(Error::Invalid(format!("`{name}` is not aligned")));
    }
    let limit = isize::MAX as usize / size_of::<T>();
    if count > limit {
        let what = format!("the count of `{name}`");
        return Err(Error::TooLarge { what, limit: limit as u64, actual: count as u64 });
    }
    Ok(std::ptr::slice_from_raw_parts_mut(start.cast_mut(), count))
}

/// # Safety
///
/// `text` is null, or a string that ends in a zero and lasts for `'a`.
pub(crate) unsafe fn text<'a>(name: &str, text: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str());
    text.transpose().map_err(|_| Error::Invalid(format!("`{name}` is not UTF-8")))
}

/// Stores a new handle, or null if it cannot be made.
pub(crate) fn create<T>(
    name: &str,
    handle: Option<&mut MaybeUninit<Option<Box<T>>>>,
    make: impl FnOnce() -> Result<T>,
) -> WgpuRnnStatus {
    guard(|| {
        let handle = required(name, handle)?.write(None);
        *handle = Some(Box::new(make()?));
        Ok(())
    })
}

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}
