//! Reads request bodies within a limit on the memory that all of them take together.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// This much of each body is not counted, so that large calls cannot shut out small ones.
/// The limit on connections bounds it.
pub const SMALL_BODY: usize = 32 << 10;

/// Bytes that calls share.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Semaphore>);

/// Part of a [`MemoryBudget`], given back when this is dropped.
pub struct Charge(OwnedSemaphorePermit);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error("The body is larger than {} MiB.", .0 >> 20)]
    TooLarge(usize),
    #[error("There are too many calls at once. Repeat this one.")]
    Busy,
    #[error("The body did not arrive within {} s.", .0.as_secs())]
    Slow(Duration),
    #[error("Cannot read the body: {0}")]
    Broken(String),
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Slow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

struct Charged<T> {
    bytes: T,
    _charge: Charge,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl MemoryBudget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    pub fn charge(&self, bytes: usize) -> Result<Charge, BodyError> {
        self.take(bytes).map(Charge)
    }

    /// Raises a charge to at least this many bytes.
    pub fn raise(&self, charge: &mut Charge, bytes: usize) -> Result<(), BodyError> {
        charge.0.merge(self.take(bytes.saturating_sub(charge.0.num_permits()))?);
        Ok(())
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, BodyError> {
        let bytes = u32::try_from(bytes).map_err(|_| BodyError::Busy)?;
        self.0.clone().try_acquire_many_owned(bytes).map_err(|_| BodyError::Busy)
    }

    /// Counts the bytes for as long as anyone has them, such as a connection whose client reads slowly.
    pub fn hold(&self, bytes: Bytes) -> Result<Bytes, BodyError> {
        let charge = self.charge(bytes.len().saturating_sub(SMALL_BODY))?;
        Ok(Bytes::from_owner(Charged { bytes, _charge: charge }))
    }

    /// Reads a body of at most `limit` bytes, which count for as long as anyone has them.
    pub async fn read(&self, body: Body, limit: usize, patience: Duration) -> Result<Bytes, BodyError> {
        tokio::time::timeout(patience, self.collect(body, limit))
            .await
            .map_err(|_| BodyError::Slow(patience))?
    }

    /// Bytes count as they arrive, so a client cannot take room by announcing them. A body that is
    /// refused is read out and dropped unless it is far too large, so that its sender gets the answer.
    async fn collect(&self, mut body: Body, limit: usize) -> Result<Bytes, BodyError> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut kept = Ok((Vec::new(), self.charge(0)?));
        let mut size = 0;
        while let Some(frame) = body.frame().await {
            let data =
                frame.map_err(|error| BodyError::Broken(error.to_string()))?.into_data().unwrap_or_default();
            size += data.len();
            if size.max(announced) > 2 * limit {
                return Err(BodyError::TooLarge(limit));
            } else if size.max(announced) > limit {
                kept = Err(BodyError::TooLarge(limit));
            }
            kept = kept.and_then(|(mut bytes, mut charge)| {
                self.raise(&mut charge, size.saturating_sub(SMALL_BODY))?;
                bytes.extend_from_slice(&data);
                Ok((bytes, charge))
            });
        }
        kept.map(|(bytes, charge)| Bytes::from_owner(Charged { bytes, _charge: charge }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 1 << 20;
    const PATIENCE: Duration = Duration::from_secs(5);

    async fn read(budget: &MemoryBudget, counted: usize) -> Result<Bytes, BodyError> {
        budget.read(vec![b' '; SMALL_BODY + counted].into(), LIMIT, PATIENCE).await
    }

    #[tokio::test]
    async fn a_body_counts_until_its_last_copy_is_dropped_and_a_small_one_always_gets_in() {
        let budget = MemoryBudget::new(10);
        let copy = read(&budget, 6).await.unwrap().slice(..1);
        assert_eq!(read(&budget, 6).await, Err(BodyError::Busy));
        let answer = budget.hold(vec![0; SMALL_BODY + 4].into()).unwrap();
        assert_eq!(read(&budget, 1).await, Err(BodyError::Busy));
        assert!(read(&budget, 0).await.is_ok());
        drop((copy, answer));
        assert!(read(&budget, 10).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_is_silent_too_large_or_endless_is_refused() {
        let budget = MemoryBudget::new(2 * LIMIT);
        let silent = Body::from_stream(futures::stream::pending::<Result<Bytes, std::io::Error>>());
        assert_eq!(budget.read(silent, LIMIT, PATIENCE).await, Err(BodyError::Slow(PATIENCE)));
        assert_eq!(read(&budget, LIMIT).await, Err(BodyError::TooLarge(LIMIT)));
        let endless =
            futures::stream::repeat_with(|| Ok::<_, std::io::Error>(Bytes::from(vec![b' '; 1 << 16])));
        assert_eq!(
            budget.read(Body::from_stream(endless), LIMIT, PATIENCE).await,
            Err(BodyError::TooLarge(LIMIT))
        );
    }
}
