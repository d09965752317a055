//! Credentials, from the places where the `openstack` client looks for them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use config::{Config, Environment, File, FileFormat};
use openstack::IdOrName;
use openstack::auth::Password;
use openstack::session::Session;
use osauth::identity::ApplicationCredential;
use serde::Deserialize;
use serde_json::Value;

/// No `Debug`: it holds secrets.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Auth {
    auth_url: Option<String>,
    username: Option<String>,
    user_id: Option<String>,
    password: Option<String>,
    user_domain_name: Option<String>,
    user_domain_id: Option<String>,
    project_name: Option<String>,
    project_id: Option<String>,
    project_domain_name: Option<String>,
    project_domain_id: Option<String>,
    domain_name: Option<String>,
    application_credential_id: Option<String>,
    application_credential_name: Option<String>,
    application_credential_secret: Option<String>,
}

/// One entry of clouds.yaml. The keys that only other clients use are ignored.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Login {
    auth: Auth,
    auth_type: Option<String>,
    region_name: Option<String>,
    interface: Option<String>,
    cacert: Option<PathBuf>,
    verify: Option<bool>,
    compute_endpoint_override: Option<String>,
    placement_endpoint_override: Option<String>,
    identity_endpoint_override: Option<String>,
}

impl Login {
    /// The named entry of clouds.yaml, else `OS_CLOUD`'s, else the `OS_*` variables, else none.
    pub fn find(name: Option<&str>) -> Result<Option<Self>> {
        let from_env = std::env::var("OS_CLOUD").ok().filter(|name| !name.is_empty());
        if let Some(name) = name.or(from_env.as_deref()) {
            let path = locate("OS_CLIENT_CONFIG_FILE", "clouds")
                .context("found no clouds.yaml in ., ~/.config/openstack or /etc/openstack")?;
            let secure = locate("OS_CLIENT_SECURE_FILE", "secure");
            return Self::from_files(name, &path, secure.as_deref()).map(Some);
        }
        let variables = Environment::with_prefix("OS").ignore_empty(true);
        let variables = Config::builder().add_source(variables).build()?;
        let auth: Auth = variables.clone().try_deserialize()?;
        Ok(auth.auth_url.is_some().then_some(Self { auth, ..variables.try_deserialize()? }))
    }

    fn from_files(name: &str, path: &Path, secure: Option<&Path>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Clouds {
            clouds: HashMap<String, config::Value>,
        }
        let read = || {
            let mut files = Config::builder();
            for path in [Some(path), secure].into_iter().flatten() {
                let file = File::from(path).format(FileFormat::Yaml);
                let mut document = Config::builder().add_source(file).build()?.try_deserialize()?;
                simplify(&mut document);
                files = files.add_source(File::from_str(&document.to_string(), FileFormat::Yaml));
            }
            let Clouds { mut clouds } = files.build()?.try_deserialize()?;
            let mut names: Vec<String> = clouds.keys().cloned().collect();
            names.sort();
            let entry = clouds.remove(name);
            let entry = entry.with_context(|| format!("it has only: {}", names.join(", ")))?;
            anyhow::Ok(entry.try_deserialize()?)
        };
        read().with_context(|| format!("cannot read the cloud `{name}` from {}", path.display()))
    }

    pub(super) fn client(&self, timeout: Duration) -> Result<reqwest::Client> {
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
            .timeout(timeout)
            // A redirect would carry the token to wherever it points.
            .redirect(reqwest::redirect::Policy::none())
            .danger_accept_invalid_certs(self.verify == Some(false));
        if let Some(path) = &self.cacert {
            let context = || format!("cannot read the CA file {}", path.display());
            let pem = std::fs::read(path).with_context(context)?;
            for certificate in reqwest::Certificate::from_pem_bundle(&pem).with_context(context)? {
                client = client.add_root_certificate(certificate);
            }
        }
        Ok(client.build()?)
    }

    /// Checks that nothing is missing, without asking Keystone.
    pub(super) fn credentials(&self) -> Result<Credentials> {
        let auth = self.auth.clone();
        let need = |value: Option<String>, key: &str| {
            value.ok_or_else(|| anyhow!("`{key}` (or OS_{}) is missing", key.to_uppercase()))
        };
        let url = need(auth.auth_url, "auth_url")?;
        let has_secret = auth.application_credential_secret.is_some();
        let implied = if has_secret { "v3applicationcredential" } else { "password" };
        match self.auth_type.as_deref().unwrap_or(implied) {
            "v3applicationcredential" => {
                let secret =
                    need(auth.application_credential_secret, "application_credential_secret")?;
                let credential =
                    match (auth.application_credential_id, auth.application_credential_name) {
                        (None, Some(name)) => {
                            let user = need(auth.user_id, "user_id")?;
                            ApplicationCredential::with_user_id(url, name, secret, user)
                        }
                        (id, _) => ApplicationCredential::new(
                            url,
                            need(id, "application_credential_id")?,
                            secret,
                        ),
                    };
                Ok(Credentials::Application(credential?))
            }
            "password" | "v3password" => {
                // The `openstack` crate takes a user's domain by name only.
                let named = auth.user_domain_name.or(auth.domain_name.clone());
                let domain = match (named, auth.user_domain_id.as_deref()) {
                    (None, None | Some("default")) => "Default".to_owned(),
                    (name, _) => need(name, "user_domain_name")?,
                };
                let (user, password) =
                    (need(auth.username, "username")?, need(auth.password, "password")?);
                let project = match auth.project_id {
                    Some(id) => IdOrName::Id(id),
                    None => IdOrName::Name(need(auth.project_name, "project_name")?),
                };
                let project_domain = (auth.project_domain_id.map(IdOrName::Id))
                    .or(auth.project_domain_name.or(auth.domain_name).map(IdOrName::Name))
                    .unwrap_or_else(|| IdOrName::Id("default".into()));
                let password = Password::new(url, user, password, domain)?;
                Ok(Credentials::Password(password.with_project_scope(project, project_domain)))
            }
            other => bail!("`auth_type: {other}` is not a password or an application credential"),
        }
    }

    pub(super) async fn session(&self, client: reqwest::Client) -> Result<Session> {
        let mut session = match self.credentials()? {
            Credentials::Password(auth) => Session::new_with_client(client, auth).await,
            Credentials::Application(auth) => Session::new_with_client(client, auth).await,
        }
        .context("Keystone did not let Berth log in")?;
        if let Some(region) = &self.region_name {
            session.set_region(region);
        }
        if let Some(interface) = &self.interface {
            session.set_endpoint_interface(interface.parse()?);
        }
        let overrides = [
            ("compute", &self.compute_endpoint_override),
            ("placement", &self.placement_endpoint_override),
            ("identity", &self.identity_endpoint_override),
        ];
        for (service, url) in overrides.into_iter().filter_map(|(s, url)| Some((s, url.as_ref()?)))
        {
            session.endpoint_overrides_mut().insert(service.into(), url.parse()?);
        }
        Ok(session)
    }
}

pub(super) enum Credentials {
    Password(Password),
    Application(ApplicationCredential),
}

/// Applies YAML's merge key, as Python's parser does and this one does not, and drops the values
/// that a template left empty.
fn simplify(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(simplify),
        Value::Object(map) => {
            map.values_mut().for_each(simplify);
            let bases = match map.remove("<<") {
                Some(Value::Array(bases)) => bases,
                base => Vec::from_iter(base),
            };
            for (key, inherited) in bases.iter().filter_map(Value::as_object).flatten() {
                map.entry(key).or_insert_with(|| inherited.clone());
            }
            map.retain(|_, value| value != "");
        }
        _ => {}
    }
}

fn locate(variable: &str, stem: &str) -> Option<PathBuf> {
    let home = std::env::home_dir().map(|home| home.join(".config/openstack"));
    let folders = [Some(".".into()), home, Some("/etc/openstack".into())].into_iter().flatten();
    let mut usual =
        folders.flat_map(|dir| ["yaml", "yml"].map(|ext| dir.join(format!("{stem}.{ext}"))));
    std::env::var_os(variable).map(PathBuf::from).or_else(|| usual.find(|path| path.is_file()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_inherits_through_merge_keys_and_from_secure_yaml() {
        let clouds = "
clouds:
  base: &base
    auth: {auth_url: 'http://127.0.0.1:1', username: berth}
    region_name: north
    interface: public
    cacert: ''
  inner: &inner {<<: *base, interface: internal}
  Prod.eu: {<<: [{region_name: south}, *inner]}
";
        let secure = r#"clouds: {Prod.eu: {auth: {password: 'é"\ #🙂'}}}"#;
        let [clouds, secure] = [clouds, secure].map(|text| {
            let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
            std::fs::write(&file, text).map(|()| file).unwrap()
        });
        let Login { auth, region_name, interface, cacert, .. } =
            Login::from_files("Prod.eu", clouds.path(), Some(secure.path())).unwrap();
        let found = [auth.username, auth.password, region_name, interface].map(Option::unwrap);
        assert_eq!(found, ["berth", r#"é"\ #🙂"#, "south", "internal"]);
        assert_eq!(cacert, None);
    }

    #[test]
    fn fuzz_clouds_yaml() {
        let clouds = "
clouds:
  base: &a
    auth: {auth_url: 'http://127.0.0.1:1', username: berth, password: 1234, project_id: p}
    verify: false
  prod:
    <<: [*a]
    interface: internal
";
        let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
        crate::fuzz::bytes(&[clouds], |yaml| {
            std::fs::write(&file, yaml).unwrap();
            Login::from_files("prod", file.path(), None).and_then(|it| it.credentials()).is_ok()
        });
    }
}
