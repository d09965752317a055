//! `berth isolation`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_engine::ids::Name;
use berth_engine::isolation::{Kind, Owner, Rule};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Session, dedicated, read_document};
use crate::client::path;
use crate::exit::Exit;
use crate::view::{View, items, pick, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every rule
    List {
        /// Only rules that this project owns, or that list it
        #[arg(long)]
        project: Option<String>,
    },
    /// Show one owner's rules
    Show {
        /// A project's name or id, `domain:NAME` or `group:NAME`
        owner: String,
    },
    /// Add a rule, or add to the list of the owner's rule of that kind and level
    Add(Edit),
    /// Remove a rule, or only those named from its list
    Remove(Edit),
    /// Replace all of an owner's rules
    Set {
        /// A project's name or id, `domain:NAME` or `group:NAME`
        owner: String,
        /// JSON or YAML, as `show` prints it. `-` is standard input
        file: PathBuf,
        /// Fail unless the rules are still at the version that `show` gave
        #[arg(long, value_name = "VERSION")]
        if_match: Option<String>,
        /// Show the hosts that it would lock and the moves that it needs, and change nothing
        #[arg(long)]
        preview: bool,
    },
}

#[derive(clap::Args)]
pub struct Edit {
    /// A project's name or id, `domain:NAME` or `group:NAME`
    owner: String,
    /// Share with nobody, only with those listed, or with anybody but those listed
    #[arg(value_parser = kinds())]
    kind: Kind,
    /// The friends or the enemies, each written like an owner
    listed: Vec<String>,
    /// What is not to be shared, such as a host, a rack or a zone
    #[arg(long, default_value = "host")]
    level: Name,
    /// The most hosts that the rule may close to others. With `remove`, drops the cap alone
    #[arg(long, value_name = "N")]
    max_hosts: Option<u32>,
    /// Show the hosts that it would lock and the moves that it needs, and change nothing
    #[arg(long)]
    preview: bool,
}

fn kinds() -> impl TypedValueParser<Value = Kind> {
    let names = PossibleValuesParser::new(["alone", "friends", "enemies"]);
    names.try_map(|name| serde_json::from_value::<Kind>(name.into()))
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let name = match &command {
        Command::List { project } => {
            let filter = session.project_filter(project.clone()).await?;
            let list = session.get(&path(&["isolation"], &[filter])?).await?;
            return print(session, &list, &list["owners"], None).await;
        }
        Command::Show { owner } | Command::Set { owner, .. } => owner,
        Command::Add(edit) | Command::Remove(edit) => &edit.owner,
    };
    let owner = party(session, name).await?;
    let (kind, id) = match &owner {
        Owner::Project(id) => ("projects", id.as_str()),
        Owner::Domain(id) => ("domains", id.as_str()),
        Owner::Group(name) => ("groups", name.as_str()),
    };
    let at = path(&[kind, id, "isolation"], &[])?;
    let (answer, version) = match &command {
        Command::Add(edit) | Command::Remove(edit) => {
            // A project sees only the rules that it set, and an operator must not add to those.
            let is_project = session.status().await.is_err_and(|e| Exit::of(&e) == Exit::Denied);
            let named = Rule { self_service: is_project, ..rule(session, edit).await? };
            let edited = |mut document: Value| -> Result<Value> {
                let mut rules = serde_json::from_value(document["rules"].take())?;
                match command {
                    Command::Add(_) => add(&mut rules, &owner, named.clone())?,
                    _ => remove(&mut rules, &named)?,
                }
                Ok(json!({ "rules": rules }))
            };
            if edit.preview {
                let body: Value = edited(session.get(&at).await?)?;
                return dedicated::preview(session, &owner, &body["rules"]).await;
            }
            (session.client.edit(&at, edited).await?, None)
        }
        Command::Set { file, if_match, preview, .. } => {
            let body = with_ids(session, read_document(file)?).await?;
            if *preview {
                return dedicated::preview(session, &owner, &body["rules"]).await;
            }
            let change = Some((&body, if_match.clone().unwrap_or("*".into())));
            (session.client.versioned(Method::PUT, &at, change).await?.0, None)
        }
        Command::List { .. } | Command::Show { .. } => {
            let (answer, version) =
                session.client.versioned::<String>(Method::GET, &at, None).await?;
            (answer, Some(version))
        }
    };
    print(
        session,
        &answer,
        &json!([{"owner": owner, "rules": answer["rules"], "pending": answer["pending"]}]),
        version,
    )
    .await
}

pub async fn party(session: &Session, name: &str) -> Result<Owner> {
    let party = match name.split_once(':') {
        Some(("group", name)) => name.parse().map(Owner::Group),
        Some(("domain", name)) => session.domain(name).await?.parse().map(Owner::Domain),
        Some(("project", name)) => session.project(name).await?.parse().map(Owner::Project),
        _ => session.project(name).await?.parse().map(Owner::Project),
    };
    party.context(Exit::Invalid.with(format!("`{name}` is not a name")))
}

async fn rule(session: &Session, edit: &Edit) -> Result<Rule> {
    let mut rule =
        Rule { max_hosts: edit.max_hosts, ..Rule::new(edit.kind, edit.level.clone(), []) };
    for name in &edit.listed {
        match party(session, name).await? {
            Owner::Project(id) => rule.projects.insert(id),
            Owner::Domain(id) => rule.domains.insert(id),
            Owner::Group(name) => rule.groups.insert(name),
        };
    }
    Ok(rule)
}

async fn with_ids(session: &Session, mut document: Value) -> Result<Value> {
    for rule in document.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten() {
        for list in ["projects", "domains"] {
            for each in rule.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                let Value::String(name) = each else { continue };
                *name = match list {
                    "projects" => session.project(name).await?,
                    _ => session.domain(name).await?,
                };
            }
        }
    }
    Ok(document)
}

fn is_like(rule: &Rule, other: &Rule) -> bool {
    rule.kind == other.kind && rule.level == other.level
}

fn listed(rule: &Rule) -> usize {
    rule.projects.len() + rule.domains.len() + rule.groups.len()
}

/// A second `friends` rule would narrow the first, since all rules hold. So the lists are joined.
fn add(rules: &mut Vec<Rule>, owner: &Owner, new: Rule) -> Result<()> {
    let is_own_enemy = new.kind == Kind::Enemies
        && matches!(owner, Owner::Project(id) if new.projects.contains(id));
    let advice = "a rule never parts one project's own VMs; use a server group with anti-affinity";
    Exit::Invalid.unless(!is_own_enemy, advice)?;
    match rules.iter_mut().find(|old| is_like(old, &new) && old.self_service == new.self_service) {
        Some(old) => {
            old.projects.extend(new.projects);
            old.domains.extend(new.domains);
            old.groups.extend(new.groups);
            old.max_hosts = new.max_hosts.or(old.max_hosts);
        }
        None => rules.push(new),
    }
    Ok(())
}

fn remove(rules: &mut Vec<Rule>, named: &Rule) -> Result<()> {
    let (kind, level) = (named.kind, &named.level);
    let alike: Vec<&Rule> = rules.iter().filter(|rule| is_like(rule, named)).collect();
    let others = rules.iter().filter(|rule| rule.kind == kind);
    let hint: String = others.map(|rule| format!("; one has --level {}", rule.level)).collect();
    Exit::NotFound
        .unless(!alike.is_empty(), format!("no `{kind}` rule is at {level} level{hint}"))?;
    let projects =
        named.projects.iter().filter(|id| !alike.iter().any(|r| r.projects.contains(id)));
    let domains = named.domains.iter().filter(|id| !alike.iter().any(|r| r.domains.contains(id)));
    let groups = named.groups.iter().filter(|id| !alike.iter().any(|r| r.groups.contains(id)));
    let absent = projects.map(|id| id.as_str()).chain(domains.map(|id| id.as_str()));
    let absent: Vec<&str> = absent.chain(groups.map(Name::as_str)).collect();
    let missing = format!("the `{kind}` rule at {level} level does not list {}", absent.join(", "));
    Exit::NotFound.unless(absent.is_empty(), missing)?;
    rules.retain_mut(|rule| {
        if !is_like(rule, named) {
            return true;
        }
        if named.max_hosts.is_some() {
            rule.max_hosts = None;
            return true;
        }
        rule.projects.retain(|id| !named.projects.contains(id));
        rule.domains.retain(|id| !named.domains.contains(id));
        rule.groups.retain(|name| !named.groups.contains(name));
        // Losing one's last friend must not open the host to everybody.
        listed(named) > 0 && (rule.kind != Kind::Enemies || listed(rule) > 0)
    });
    Ok(())
}

/// As it is typed: a project bare, and a domain or a group with its prefix.
pub fn owner_cell(owner: &Value) -> Value {
    let prefixed = |kind| owner[kind].as_str().map(|name| json!(format!("{kind}:{name}")));
    prefixed("domain").or(prefixed("group")).unwrap_or(owner["project"].clone())
}

async fn print(
    session: &Session,
    answer: &Value,
    owners: &Value,
    version: Option<String>,
) -> Result<()> {
    let owners = session.project_names().await.put_in(owners);
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for each in items(&owners) {
        let enforced = match (answer["not_enforced"].is_null(), each["pending"] == true) {
            (false, _) => "NO",
            (true, true) => "pending",
            (true, false) => "yes",
        };
        notes.extend((each["pending"] == true).then(|| {
            let owner = text(&owner_cell(&each["owner"]));
            format!(
                "A scheduler has yet to learn the rules of {owner}: see `berth open-pool show`."
            )
        }));
        for rule in items(&each["rules"]) {
            let listed = ["project", "domain", "group"].into_iter().flat_map(|kind| {
                let names = items(&rule[format!("{kind}s")]).iter();
                names.map(move |name| owner_cell(&json!({ kind: name })))
            });
            notes.extend(rule["max_hosts"].as_u64().map(|most| {
                let (owner, kind) = (text(&owner_cell(&each["owner"])), text(&rule["kind"]));
                format!("The `{kind}` rule of {owner} has a cap of {most} on locked hosts.")
            }));
            let set_by = if rule["self_service"] == true { "project" } else { "operator" };
            let rest = vec![listed.collect(), set_by.into(), enforced.into()];
            rows.push(
                [vec![owner_cell(&each["owner"])], pick(rule, &["kind", "level"]), rest].concat(),
            );
        }
        let deleted = items(&each["deleted_projects"]).iter();
        notes.extend(deleted.map(|id| format!("Keystone no longer has project {}.", text(id))));
    }
    let broken = items(&answer["violations"]).len();
    notes.extend((broken > 0).then(|| {
        format!("Running VMs already break these rules ({broken}): see `berth violations`.")
    }));
    notes.extend(version.map(|version| format!("This is version {version}.")));
    View::of(answer)
        .table(&["owner", "kind", "level", "listed", "set_by", "enforced"], rows)
        .notes(notes)
        .caveat(answer)
        .print(session.format)
}
