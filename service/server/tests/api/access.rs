//! Berth's own tokens. The cloud tests try Keystone's.

use serde_json::{Value, json};

use crate::harness::*;

async fn token(berth: &Berth, name: &str, fields: Value) -> String {
    let created = berth.ok("POST", "/v1/tokens", with(json!({"name": name}), fields)).await;
    created["token"].as_str().unwrap().to_owned()
}

async fn status(berth: &Berth, token: &str, method: &str, path: &str, body: &Value) -> u16 {
    let request = berth.request(method, path).header("X-Auth-Token", token);
    request.json(body).send().await.unwrap().status().as_u16()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_scope_reaches_its_own_routes_and_no_other() {
    let berth = Berth::start().await;
    berth.set_fleet(2, &[]).await;
    let reader = token(&berth, "reader", json!({"scope": "read"})).await;
    let scheduler = token(&berth, "scheduler", json!({"scope": "scheduler"})).await;
    let agent = token(&berth, "agent", json!({"scope": "samples", "host": uuid(1)})).await;
    let admin = token(&berth, "admin", json!({"scope": "admin"})).await;

    for (method, template) in
        berth.routes().await.into_iter().filter(|(_, path)| path.starts_with("/v1"))
    {
        let call = format!("{method} {template}");
        let harmless = [
            "POST /v1/what-if",
            "POST /v1/isolation/preview",
            "POST /v1/reserve/what-if",
            "POST /v1/policy/dry-run",
        ]
        .contains(&&*call);
        let allowed = [
            (&admin, true),
            (&reader, harmless || (method == "GET" && template != "/v1/tokens")),
            (&scheduler, ["POST /v1/decisions", "POST /v1/open-pool/sync"].contains(&&*call)),
            (&agent, call == "POST /v1/samples" || template == "/v1/agent"),
        ];
        let path = template.replace("{id}", &uuid(1)).replace("{uuid}", &uuid(1));
        for (token, allowed) in allowed {
            let status = status(&berth, token, &method, &path, &json!({"unknown": 1})).await;
            assert!(
                status < 500 && status != 401 && (status != 403) == allowed,
                "{call}: {status}"
            );
        }
    }
    for (host, expected) in [(1, 200), (2, 403)] {
        let samples = json!({"samples": [{"host": uuid(1), "cpu_cores": 1}, {"host": uuid(host), "cpu_cores": 1}]});
        assert_eq!(status(&berth, &agent, "POST", "/v1/samples", &samples).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_stored_hashed_and_can_be_revoked_on_every_replica() {
    let berth = Berth::start().await;
    let other = berth.replica().await;
    let secret = token(&berth, "audit", json!({"scope": "read"})).await;
    let reads = async |berth| status(berth, &secret, "GET", "/v1/hosts", &Value::Null).await;
    assert_eq!(reads(&other).await, 200);
    let again = json!({"name": "audit", "scope": "admin"});
    assert_eq!(berth.send("POST", "/v1/tokens", &again).await.0, 409);

    let rows = sqlx::query_scalar("SELECT string_agg(tokens::text, '') FROM tokens");
    let rows: String = rows.fetch_one(&mut berth.database().await).await.unwrap();
    let listed = berth.get("/v1/tokens").await.to_string();
    for text in [rows, listed] {
        assert!(text.contains("audit") && !text.contains(&secret[10..]), "{text}");
    }

    berth.ok("DELETE", "/v1/tokens/audit", "").await;
    assert_eq!(reads(&berth).await, 401);
    eventually("the other replica hears", async || reads(&other).await == 401).await;
    berth.ok("POST", "/v1/tokens", again).await;
}
