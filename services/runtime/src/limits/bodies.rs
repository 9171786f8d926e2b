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
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// One request's part of the budget, which is gone once it has asked for too much. It is also among
/// the request's extensions, so work that outlives the request can hold it.
#[derive(Clone)]
pub(super) struct Charge(Arc<Mutex<Option<Permit>>>);

impl Charge {
    /// Has `permit` grow with the body of `request`.
    pub fn meter(permit: Permit, mut request: Request) -> (Self, Request) {
        let charge = Self(Arc::new(Mutex::new(Some(permit))));
        request.extensions_mut().insert(charge.clone());
        let metered = |body| Metered { body, charge: charge.clone(), read: 0, deadline: None };
        let request = request.map(|body| Body::new(metered(body)));
        (charge, request)
    }

    pub fn was_refused(&self) -> bool {
        self.0.lock().is_none()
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
    read: u64,
    /// Set at the first wait, which most calls never come to.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let deadline =
                self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(BODY_TIMEOUT)));
            ready!(deadline.as_mut().poll(context));
            let late = format!("the request's body did not arrive within {BODY_TIMEOUT:?}");
            return Poll::Ready(Some(Err(Status::deadline_exceeded(late))));
        };
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.read += data.len() as u64;
            let mut permit = self.charge.0.lock();
            permit.take_if(|permit| !permit.grow_to(self.read));
            if permit.is_none() {
                return Poll::Ready(Some(Err(Status::resource_exhausted("over the budget"))));
            }
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
