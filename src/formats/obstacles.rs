//! One refusal for all that keeps a file from loading whole, so that a user need not find the
//! causes one export at a time.

use std::collections::HashSet;

use crate::Error;

const MOST_KINDS: usize = 20;

/// Each reason starts by naming its layer or node in backticks. Of those that differ in that name
/// alone, the first stands for all.
pub(super) fn refusal(reasons: impl IntoIterator<Item = String>) -> Error {
    let mut kinds = HashSet::new();
    let is_new = |reason: &String| {
        let mut parts = reason.splitn(3, '`');
        kinds.insert([parts.next(), parts.nth(1)].map(Option::unwrap_or_default).concat())
    };
    let mut reasons: Vec<_> = reasons.into_iter().filter(is_new).collect();
    if let [only] = &reasons[..] {
        return Error::Unsupported(only.clone());
    }
    if let more @ 1.. = reasons.len().saturating_sub(MOST_KINDS) {
        reasons.splice(MOST_KINDS.., [format!("and {more} more")]);
    }
    Error::Unsupported(format!("several things are in the way:\n  {}", reasons.join("\n  ")))
}
