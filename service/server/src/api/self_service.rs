//! What a project may see and change of its own rules. Other callers see and change them all.

use berth_engine::fleet::Fleet;
use berth_engine::ids::Name;
use berth_engine::isolation::{Owner, Rule};

use super::error::{ApiError, Result};
use crate::access::Role;

const MOST_RULES: usize = 10;
const MOST_LISTED: usize = 1000;

/// The widest level that the caller may use, or `None` for an operator.
fn allowance<'a>(fleet: &'a Fleet, role: &Role, owner: &Owner) -> Result<Option<&'a Name>> {
    match role {
        _ if role.sees_all() => Ok(None),
        Role::Tenant { project, .. } if *owner == Owner::Project(project.clone()) => {
            let level = fleet.policy().self_service_level.as_ref();
            level.map(Some).ok_or_else(|| ApiError::forbidden("projects may not manage rules here"))
        }
        _ => Err(ApiError::forbidden("a project may manage only its own rules")),
    }
}

pub fn visible(fleet: &Fleet, role: &Role, owner: &Owner) -> Result<Vec<Rule>> {
    let is_operator = allowance(fleet, role, owner)?.is_none();
    Ok(fleet.rules_of(owner).filter(|rule| is_operator || rule.self_service).cloned().collect())
}

/// All the owner's rules once `sent` has replaced those that the caller can see. `sent` comes first.
pub fn merged(fleet: &Fleet, role: &Role, owner: &Owner, sent: &[Rule]) -> Result<Vec<Rule>> {
    let Some(widest) = allowance(fleet, role, owner)? else { return Ok(sent.to_vec()) };
    let hierarchy = &fleet.policy().hierarchy;
    if sent.len() > MOST_RULES {
        return Err(ApiError::invalid("rules", format_args!("must be at most {MOST_RULES}")));
    }
    for (n, rule) in sent.iter().enumerate() {
        let refuse =
            |field, why: String| Err(ApiError::forbidden(why).at(format!("rules[{n}].{field}")));
        if hierarchy
            .depth_of(&rule.level)
            .is_some_and(|depth| Some(depth) < hierarchy.depth_of(widest))
        {
            return refuse("level", format!("a project may set rules up to {widest} level"));
        } else if rule.max_hosts.is_some() {
            return refuse("max_hosts", "only an operator may cap a rule".into());
        } else if !rule.domains.is_empty()
            || !rule.groups.is_empty()
            || rule.projects.len() > MOST_LISTED
        {
            return refuse(
                "projects",
                format!("a project may list only projects, up to {MOST_LISTED}"),
            );
        }
    }
    let own = sent.iter().map(|rule| Rule { self_service: true, ..rule.clone() });
    Ok(own.chain(fleet.rules_of(owner).filter(|rule| !rule.self_service).cloned()).collect())
}
