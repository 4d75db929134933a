//! Runs a transaction again when it conflicts.

use std::any::Any;

use super::Transaction;
use crate::Error;
use crate::cache::Cache;
use crate::database::{Backend, Isolation};
use crate::write::LostRows;

impl<DB: Backend> Cache<DB> {
    /// Runs `body` in a transaction and commits it, starting over after a conflict or a deadlock.
    /// So `body` should have no effects outside the transaction. A retry locks the rows that it lost on.
    ///
    /// # Errors
    ///
    /// What `body` or [`Transaction::commit`] returns, a conflict only once the attempts are used up.
    pub async fn transaction<R, E>(
        &self,
        body: impl AsyncFnOnce(&mut Transaction<DB>) -> Result<R, E> + Clone,
    ) -> Result<R, E>
    where
        E: From<Error> + 'static,
    {
        self.transaction_with(Isolation::ReadCommitted, body).await
    }

    /// The same at this isolation level, whose serialization failures are retried too.
    ///
    /// # Errors
    ///
    /// As for [`transaction`](Self::transaction).
    pub async fn transaction_with<R, E>(
        &self,
        isolation: Isolation,
        body: impl AsyncFnOnce(&mut Transaction<DB>) -> Result<R, E> + Clone,
    ) -> Result<R, E>
    where
        E: From<Error> + 'static,
    {
        let (mut failed, mut lost) = (0, LostRows::default());
        loop {
            let mut transaction = Transaction::new(self, isolation);
            // A hit may be why the last attempt conflicted.
            transaction.bypass = (failed > 0).then_some("retry");
            transaction.to_lock = lost.clone();
            let result = body.clone()(&mut transaction).await;
            lost.extend(std::mem::take(&mut transaction.session.footprint.reads.lost));
            let (error, retryable) = match result {
                Ok(result) => match transaction.commit().await {
                    Ok(_) => return Ok(result),
                    Err(error) => (E::from(error.clone()), error.is_retryable()),
                },
                Err(error) => {
                    // The transaction knows of a conflict even if `body` wrapped it in its own error.
                    let own = (&error as &dyn Any).downcast_ref::<Error>();
                    let retryable = own
                        .into_iter()
                        .chain(transaction.session.failure())
                        .any(Error::is_retryable);
                    let _ = transaction.rollback().await;
                    (error, retryable)
                }
            };
            failed += 1;
            if !retryable || !self.0.retry.again(failed).await {
                return Err(error);
            }
        }
    }
}
