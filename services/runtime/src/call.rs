//! A gRPC call at the level of HTTP/2, where servers and proxies see it.

use std::time::Duration;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body::Frame;
use http_body_util::{BodyExt, LengthLimitError, Limited, StreamBody};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use crate::status::{ErrorReason, failure};

/// The largest message that a call may send.
const LARGEST_REQUEST: usize = 4 << 20;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// What generated clients call through.
pub type Connection = BoxCloneSyncService<Request, Response, Status>;

/// Any gRPC transport, such as a channel or a `Peer`, as a [`Connection`].
pub fn connection<S>(transport: S) -> Connection
where
    S: Service<Request, Response = Response> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
{
    Connection::new(transport.map_err(|error| Status::from_error(error.into())))
}

/// Whether `headers` are those of a gRPC request or response.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|media| media.as_bytes().starts_with(b"application/grpc"))
}

/// A little less than [`time_allowed`]: giving up then tells the caller why, as its own timer cannot.
#[doc(hidden)]
pub fn time_to_explain(headers: &HeaderMap) -> Option<Duration> {
    time_allowed(headers).map(|allowed| allowed - (allowed / 5).min(Duration::from_secs(1)))
}

/// The time that the caller allows, from its `grpc-timeout` header.
pub fn time_allowed(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (amount, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}

/// The whole of a request that is one message, unless it is too large.
pub async fn hold(body: Body) -> Result<bytes::Bytes, Status> {
    // Five bytes of framing precede the message.
    match Limited::new(body, LARGEST_REQUEST + 5).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            let message = format!("the request is larger than {} MiB", LARGEST_REQUEST >> 20);
            Err(failure(Code::ResourceExhausted, ErrorReason::LimitExceeded, message))
        }
        Err(error) => Err(Status::from_error(error)),
    }
}

/// Passes a response stream on until `stop` gives a status to end it with. A stream that breaks
/// ends with the status from `broken`, so the client always learns why.
pub fn end_with(
    mut body: Body,
    stop: impl Future<Output = Status> + Send + 'static,
    broken: impl FnOnce(Status) -> Status + Send + 'static,
) -> Body {
    Body::new(StreamBody::new(async_stream::stream! {
        tokio::pin!(stop);
        let status = loop {
            let frame = tokio::select! {
                biased;
                status = &mut stop => break status,
                frame = body.frame() => frame,
            };
            match frame {
                Some(Ok(frame)) if frame.is_data() => yield Ok::<_, Status>(frame),
                Some(Ok(trailers)) => {
                    yield Ok(trailers);
                    return;
                }
                Some(Err(status)) => break broken(status),
                None => return,
            }
        };
        let mut trailers = HeaderMap::new();
        yield status.add_header(&mut trailers).map(|()| Frame::trailers(trailers));
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_are_read_in_every_unit_and_nonsense_is_none() {
        let cases = [
            ("2H", Some(7_200_000)),
            ("3S", Some(3000)),
            ("5000u", Some(5)),
            ("S", None),
            ("", None),
            ("-1S", None),
        ];
        for (text, millis) in cases {
            let headers =
                HeaderMap::from_iter([("grpc-timeout".parse().unwrap(), text.parse().unwrap())]);
            assert_eq!(time_allowed(&headers), millis.map(Duration::from_millis), "{text}");
        }
    }
}
