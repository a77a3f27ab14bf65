//! The web configuration's rate limit and headers, around every route.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use super::WebConfig;

/// One request for each `interval`, of which `burst` can be saved up. All clients share it.
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When the requests so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32) -> RateLimit {
        RateLimit { interval, burst, paid_at: Mutex::new(Instant::now()) }
    }

    fn admits(&self, now: Instant) -> bool {
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        let owed = paid_at.saturating_duration_since(now) + self.interval;
        let admitted = owed <= self.interval.saturating_mul(self.burst);
        if admitted {
            *paid_at = now + owed;
        }
        admitted
    }
}

pub async fn apply(State(web): State<watch::Receiver<Arc<WebConfig>>>, request: Request, next: Next) -> Response {
    let web = web.borrow().clone();
    // A limited health check would let any client have the exporter restarted.
    let is_health_check = matches!(request.uri().path(), "/-/healthy" | "/-/ready");
    let mut response = match &web.rate_limit {
        Some(limit) if !is_health_check && !limit.admits(Instant::now()) => {
            (StatusCode::TOO_MANY_REQUESTS, "Too many requests\n").into_response()
        }
        _ => next.run(request).await,
    };
    for (name, value) in &web.headers {
        // A browser enforces every policy that it is sent, so the pages' own is never loosened.
        if name == header::CONTENT_SECURITY_POLICY {
            response.headers_mut().append(name, value.clone());
        } else {
            response.headers_mut().insert(name, value.clone());
        }
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_spent_then_earned_back_and_no_more_is_saved() {
        let limit = RateLimit::new(Duration::from_secs(10), 3);
        let start = Instant::now();
        let admitted = |second| (0..9).filter(|_| limit.admits(start + Duration::from_secs(second))).count();
        assert_eq!([0, 9, 10, 30, 1_000].map(admitted), [3, 0, 1, 2, 3]);
    }
}
