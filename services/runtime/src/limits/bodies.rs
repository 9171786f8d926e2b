//! Request bodies, counted against one budget from their first byte until they are answered.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::Sleep;
use tonic::Status;
use tonic::body::Body;

use super::pool::Permit;
use crate::call::{Request, Response};

/// A body that trickles in must not hold its part of the budget for ever.
pub(super) const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a body was not read to its end.
#[derive(Clone, Copy)]
pub(super) enum Rejection {
    /// Others hold too much of the budget for now.
    NoRoom,
    /// It is larger than the whole budget.
    TooLarge,
    Late,
}

/// One request's part of the budget, which is gone once its body is rejected. It is also among
/// the request's extensions, so work that outlives the request can hold it.
#[derive(Clone)]
pub(super) struct Charge(Arc<Mutex<Result<Permit, Rejection>>>);

impl Charge {
    /// Has `permit` grow with the body of `request`, up to `budget`.
    pub fn meter(permit: Permit, budget: u64, mut request: Request) -> (Self, Request) {
        let charge = Self(Arc::new(Mutex::new(Ok(permit))));
        request.extensions_mut().insert(charge.clone());
        let metered =
            |body| Metered { body, charge: charge.clone(), budget, read: 0, deadline: None };
        let request = request.map(|body| Body::new(metered(body)));
        (charge, request)
    }

    pub fn check(&self) -> Result<(), Rejection> {
        self.0.lock().as_ref().map(drop).map_err(|rejection| *rejection)
    }

    /// Holds the charge until `response` has been written, as it may repeat much of the request.
    pub fn hold_for(self, response: Response) -> Response {
        let hold = move |data| Bytes::from_owner(Held { data, _charge: self.clone() });
        response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
    }
}

struct Held {
    data: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

struct Metered {
    body: Body,
    charge: Charge,
    budget: u64,
    read: u64,
    /// Set at the first wait, which most calls never come to.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Metered {
    /// Gives the permit back. The handler's answer to this error is replaced by the real reason.
    fn reject(&self, rejection: Rejection) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut charge = self.charge.0.lock();
        if charge.is_ok() {
            *charge = Err(rejection);
        }
        Poll::Ready(Some(Err(match rejection {
            Rejection::Late => Status::deadline_exceeded("the body did not arrive in time"),
            _ => Status::resource_exhausted("the body is over the budget"),
        })))
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.body.size_hint().lower() > self.budget {
            return self.reject(Rejection::TooLarge);
        }
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let deadline =
                self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(BODY_TIMEOUT)));
            ready!(deadline.as_mut().poll(context));
            return self.reject(Rejection::Late);
        };
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.read += data.len() as u64;
            if self.read > self.budget {
                return self.reject(Rejection::TooLarge);
            }
            let fits = self.charge.0.lock().as_mut().is_ok_and(|permit| permit.grow_to(self.read));
            if !fits {
                return self.reject(Rejection::NoRoom);
            }
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
