//! All that an approved plan asks of Nova. This microversion has no way to force a move: a host
//! that is named is put to the scheduler like any other.

use anyhow::Result;
use berth_engine::ids::{InstanceId, Name};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Api, Call, Cloud};

/// Nova's reason for not doing something. Asking again would not help.
pub struct Refusal(pub String);

impl Cloud {
    /// An error leaves it open whether Nova has acted.
    async fn act(&self, method: Method, path: &[&str], body: Value) -> Result<Result<(), Refusal>> {
        let call = Call { method, body: Some(&body), ..Call::get(Api::Nova, path, &[]) };
        let reply = self.send(&call).await?;
        if reply.status.is_success() {
            return Ok(Ok(()));
        }
        let error = reply.json::<Value>().expect_err("the status is no success");
        if reply.status.is_client_error() {
            Ok(Err(Refusal(error.to_string())))
        } else {
            Err(error)
        }
    }

    pub async fn live_migrate(&self, id: InstanceId, to: &Name) -> Result<Result<(), Refusal>> {
        let body = json!({"os-migrateLive": {"host": to, "block_migration": "auto"}});
        self.act(Method::POST, &["servers", &id.to_string(), "action"], body).await
    }

    pub async fn evacuate(&self, id: InstanceId, to: &Name) -> Result<Result<(), Refusal>> {
        let body = json!({"evacuate": {"host": to}});
        self.act(Method::POST, &["servers", &id.to_string(), "action"], body).await
    }

    pub async fn disable_service(&self, id: &str, reason: &str) -> Result<Result<(), Refusal>> {
        let body = json!({"status": "disabled", "disabled_reason": reason});
        self.act(Method::PUT, &["os-services", id], body).await
    }
}
