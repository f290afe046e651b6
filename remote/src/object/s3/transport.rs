//! Gives `aws-config` the HTTP client and the TLS that the store has, so that there is only one of each.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use object_store::ClientOptions;
use object_store::client::{HttpConnector as _, ReqwestConnector};

use crate::object::credentials::is_local;

/// The connections of one attempt to log in.
#[derive(Debug, Clone)]
pub struct Transport {
    options: ClientOptions,
    had_outage: Arc<AtomicBool>,
}

impl Transport {
    pub fn new(options: ClientOptions) -> Self {
        Self {
            options,
            had_outage: Arc::default(),
        }
    }

    /// Whether the last request failed for a reason that passes.
    pub fn had_outage(&self) -> bool {
        self.had_outage.load(Ordering::Relaxed)
    }

    pub fn client(&self) -> SharedHttpClient {
        let transport = self.clone();
        http_client_fn(move |settings, _| {
            let mut transport = transport.clone();
            if let Some(limit) = settings.connect_timeout() {
                transport.options = transport.options.with_connect_timeout(limit);
            }
            if let Some(limit) = settings.read_timeout() {
                transport.options = transport.options.with_read_timeout(limit);
            }
            SharedHttpConnector::new(transport)
        })
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let mut options = self.options.with_allow_http(true);
        if is_local(request.uri()) {
            options = options.with_proxy_excludes("*");
        }
        let request = request.try_into_http1x()?;
        let request = request.map(|body| body.bytes().unwrap_or_default().to_vec().into());
        let client = ReqwestConnector::default().connect(&options)?;

        self.had_outage.store(true, Ordering::Relaxed);
        let (head, body) = client.execute(request).await?.into_parts();
        let body = body.bytes().await?;
        let is_throttled = head.status == 429
            || head.status == 400 && String::from_utf8_lossy(&body).contains("Throttling");
        let is_outage = is_throttled || head.status.is_server_error();
        self.had_outage.store(is_outage, Ordering::Relaxed);

        let mut response = HttpResponse::new(head.status.as_u16().try_into()?, body.into());
        *response.headers_mut() = head.headers.try_into()?;
        Ok(response)
    }
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sending = self.clone().send(request);
        HttpConnectorFuture::new(async { sending.await.map_err(ConnectorError::io) })
    }
}
