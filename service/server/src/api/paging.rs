//! Pages of a list, in the manner of OpenStack's APIs.

use berth_engine::Invalid;
use serde::Deserialize;
use utoipa::IntoParams;

const LONGEST_PAGE: usize = 100_000;
const LONGEST_SHORT_PAGE: u32 = 200;

/// For lists whose items are large, and come from Postgres.
pub fn short_limit(asked: Option<u32>) -> Result<u32, Invalid> {
    let (limit, range) =
        (asked.unwrap_or(50), format_args!("must be from 1 to {LONGEST_SHORT_PAGE}"));
    Invalid::unless((1..=LONGEST_SHORT_PAGE).contains(&limit), "limit", range).map(|()| limit)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most items to return. By default all, up to 100,000.
    #[param(minimum = 1, maximum = 100_000)]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub marker: Option<String>,
}

impl Paging {
    /// One page of `items`, and the marker of the next. Items are sorted by `key`, so a marker
    /// still works after its item has gone.
    pub fn cut<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> String,
    ) -> Result<(Vec<T>, Option<String>), Invalid> {
        let limit = self.limit.unwrap_or(LONGEST_PAGE);
        let range = format_args!("must be from 1 to {LONGEST_PAGE}");
        Invalid::unless((1..=LONGEST_PAGE).contains(&limit), "limit", range)?;
        let keyed = items.into_iter().map(|item| (key(&item), item));
        let mut keyed: Vec<_> = keyed.filter(|(key, _)| Some(key) > self.marker.as_ref()).collect();
        keyed.sort_by(|a, b| a.0.cmp(&b.0));
        let next = (keyed.len() > limit).then(|| keyed[limit - 1].0.clone());
        Ok((keyed.into_iter().take(limit).map(|(_, item)| item).collect(), next))
    }
}
