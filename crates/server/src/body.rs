//! A request's body, within the limits on its size.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::Server;
use crate::dialect::Amend;
use crate::error::{ApiError, Result};

const MOST_BYTES: usize = 32 << 20;
/// Of all requests together.
pub const MOST_BYTES_IN_FLIGHT: usize = 16 * MOST_BYTES;
/// Parsed, each takes about a hundred bytes.
const MOST_VALUES: usize = 2_000_000;
/// Closing a connection in mid-upload can destroy the reply, so a refused body is read on for this long.
const DRAIN_TIME: Duration = Duration::from_secs(2);

pub struct Body {
    bytes: Vec<u8>,
    amend: Option<Amend>,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl FromRequest<Arc<Server>> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self> {
        let path = request.uri().path().strip_prefix(&server.config.api_prefix);
        let amend = path.and_then(|path| server.dialect.amendment(path));
        let (mut chunks, mut bytes, mut permits) = (request.into_body().into_data_stream(), Vec::new(), Vec::new());
        let stalled = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving; send it again");
        let refusal = loop {
            let Some(chunk) = timeout(server.config.timeout, chunks.next()).await.map_err(stalled)? else {
                return Ok(Self { bytes, amend, _permits: permits });
            };
            let chunk = chunk
                .map_err(|error| ApiError::invalid(format!("the body cannot be read ({error}); send it again")))?;
            if bytes.len() + chunk.len() > MOST_BYTES {
                let message = format!("the body is larger than {} MiB; send less", MOST_BYTES >> 20);
                break ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message);
            }
            match (Arc::clone(&server.body_bytes).try_acquire_many_owned(chunk.len() as u32), permits.first_mut()) {
                (Ok(more), Some(held)) => held.merge(more),
                (Ok(first), None) => permits.push(first),
                (Err(_), _) => {
                    break ApiError::new(
                        StatusCode::TOO_MANY_REQUESTS,
                        "too many large requests are arriving; try again shortly",
                    );
                }
            }
            bytes.extend_from_slice(&chunk);
        };
        drop((bytes, permits));
        let _ = timeout(DRAIN_TIME, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
        Err(refusal)
    }
}

impl Body {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The JSON object that it is, whatever its declared type.
    pub fn parse(&self) -> Result<Value> {
        let other = || ApiError::invalid("the body is not a JSON object; put the fields between { and }");
        let mut value = self.parse_any()?;
        let fields = value.as_object_mut().ok_or_else(other)?;
        self.amend.into_iter().for_each(|amend| amend(fields));
        Ok(value)
    }

    /// Its field `model`. The others are skipped, so that a request that waits for a model takes little memory.
    pub fn model(&self) -> Result<Option<String>> {
        #[derive(Default, Deserialize)]
        struct Named {
            model: Option<String>,
        }
        self.pick("model").map(|Named { model }| model)
    }

    /// The same, or else Ollama's older `name`.
    pub fn model_or_name(&self) -> Result<Option<String>> {
        #[derive(Default, Deserialize)]
        struct Named {
            name: Option<String>,
        }
        match self.model()? {
            None => self.pick("name").map(|Named { name }| name),
            model => Ok(model),
        }
    }

    /// Reads a struct whose one `field` is text.
    fn pick<T: Default + DeserializeOwned>(&self, field: &str) -> Result<T> {
        if !self.json().trim_ascii_start().starts_with(b"{") {
            return Ok(T::default());
        }
        serde_json::from_slice(self.json()).map_err(|error| match error.is_data() {
            true => ApiError {
                param: Some(field.into()),
                ..ApiError::invalid(format_args!("`{field}` must be one string; correct it"))
            },
            false => not_json(error),
        })
    }

    fn json(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes)
    }

    pub fn parse_any(&self) -> Result<Value> {
        let json = self.json();
        if json.len() > MOST_VALUES && count_values(json) > MOST_VALUES {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body has over {MOST_VALUES} values; send fewer"),
            ));
        }
        serde_json::from_slice(json).map_err(not_json)
    }
}

fn not_json(error: serde_json::Error) -> ApiError {
    ApiError::invalid(format!("the body is not valid JSON: {error}; correct it"))
}

/// About how many, without building them.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut is_quoted, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' => count += usize::from(!is_quoted),
            _ => {}
        }
    }
    count
}
