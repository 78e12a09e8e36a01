//! Pure work that may take long, kept from holding off a signal or a deadline.

use std::time::Duration;

use afs_core::{Error, ErrorKind, Result, units};

/// As much as a program's main thread has: SQL trees are walked recursively.
pub(crate) const STACK_BYTES: usize = 8 << 20;
/// However little of the budget is left, this is enough for any ordinary statement on a busy machine.
const LEAST_LIMIT: Duration = Duration::from_secs(3);

/// Does `work` on a thread of its own, which is left to end by itself after `limit` or when the future is dropped.
pub(crate) async fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (limit, (sender, receiver)) = (limit.max(LEAST_LIMIT), tokio::sync::oneshot::channel());
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(work()));
    thread.map_err(|cause| Error::io("start a thread", cause))?;
    let Ok(answer) = tokio::time::timeout(limit, receiver).await else {
        let limit = units::time(units::milliseconds(limit));
        return Err(Error::new(ErrorKind::Timeout, format!("it was given up on after {limit}")));
    };
    answer.map_err(|_| Error::new(ErrorKind::Extension, "it panicked"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_that_never_ends_is_given_up_on() {
        let (_never_sent, receiver) = std::sync::mpsc::channel::<()>();
        let error = within(Duration::ZERO, move || receiver.recv()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
    }
}
