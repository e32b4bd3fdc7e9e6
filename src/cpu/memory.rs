//! Aligned memory, and hints about it to the processor and the operating system.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// The values in a cache line, which is also the widest vector.
pub(super) const LINE: usize = 16;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Owned values that start on a cache line.
pub(super) struct Memory(NonNull<[f32]>);

// SAFETY: it owns its values, as a `Box` does.
unsafe impl Send for Memory {}
// SAFETY: as with a `Box`, a shared reference can only read them.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn empty() -> Self {
        Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0))
    }

    /// `None` if the allocator refuses.
    pub fn zeros(count: usize) -> Option<Self> {
        if count == 0 {
            return Some(Self::empty());
        }
        let layout = Self::layout(count)?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        // Large weights are read whole at every step. On a loaded virtual machine, huge pages
        // saved a tenth of the time.
        #[cfg(target_os = "linux")]
        if layout.align() == HUGE_PAGE_BYTES {
            // SAFETY: the range is ours, and this advice changes no value. It may be refused.
            unsafe { libc::madvise(start.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
        }
        // SAFETY: that many bytes were allocated, and zero bits are a value.
        unsafe { start.write_bytes(0, layout.size()) };
        Some(Self(NonNull::slice_from_raw_parts(start.cast(), count)))
    }

    fn layout(count: usize) -> Option<Layout> {
        let values = Layout::array::<f32>(count).ok()?;
        let huge = cfg!(target_os = "linux") && values.size() >= HUGE_PAGE_BYTES;
        values.align_to(if huge { HUGE_PAGE_BYTES } else { LINE * size_of::<f32>() }).ok()
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::empty()
    }
}

impl Deref for Memory {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &Self::Target {
        // SAFETY: the values are initialised, and live until `self` is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Memory {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: likewise, and `self` is borrowed exclusively.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = Self::layout(self.len()).filter(|layout| layout.size() > 0) {
            // SAFETY: `zeros` allocated the values with this layout.
            unsafe { alloc::dealloc(self.0.as_ptr().cast(), layout) }
        }
    }
}

/// Asks for a line to be brought into the second-level cache. Stable Rust can do so only on x86.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
    cfg_select! {
        // SAFETY: every such processor has SSE, and a prefetch of any address is harmless.
        target_arch = "x86_64" => unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
        },
        _ => { let _ = address; }
    }
}
