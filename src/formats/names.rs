//! Finds a layer or a tensor by its name, whose leading parts may be left off.

use super::shown;
use crate::{Error, Result};

/// The index of the item with this name, or else of the only one whose name ends with these parts.
/// An item that cannot be used does not make the name of one that can ambiguous.
pub(super) fn find<T>(
    name: &str,
    items: &[T],
    name_of: impl Fn(&T) -> &str,
    is_usable: impl Fn(&T) -> bool,
) -> Result<Option<usize>> {
    if let Some(index) = items.iter().position(|item| name_of(item) == name) {
        return Ok(Some(index));
    }
    let is_match = |&index: &usize| {
        let start = name_of(&items[index]).strip_suffix(name);
        start.is_some_and(|start| start.ends_with(['.', '/']) || name.starts_with('/'))
    };
    let mut matches: Vec<_> = (0..items.len()).filter(is_match).collect();
    if matches.iter().any(|&index| is_usable(&items[index])) {
        matches.retain(|&index| is_usable(&items[index]));
    }
    if matches.len() < 2 {
        return Ok(matches.pop());
    }
    let names: Vec<_> =
        matches.iter().take(20).map(|&index| shown(name_of(&items[index]))).collect();
    let (name, names) = (shown(name), names.join(", "));
    Err(Error::Invalid(format!("`{name}` could be any of these; give more of the name: {names}")))
}
