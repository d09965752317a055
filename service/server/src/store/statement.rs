//! Several writes sent as one statement, since a round trip costs more than a small write.
//!
//! No part sees what another writes, so no two may touch the same row.

use anyhow::{Result, anyhow};
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, Encode, PgConnection, Postgres, Type};

#[derive(Default)]
pub(super) struct Statement {
    parts: Vec<String>,
    arguments: PgArguments,
}

impl Statement {
    /// The placeholder that stands for `value`.
    pub fn bind<'a>(
        &mut self,
        value: impl Encode<'a, Postgres> + Type<Postgres> + 'a,
    ) -> Result<String> {
        self.arguments.add(value).map_err(|error| anyhow!(error))?;
        Ok(format!("${}", self.arguments.len()))
    }

    /// `sql` must hold no user's text.
    pub fn add(&mut self, sql: &str) {
        self.parts.push(format!("part{} AS ({sql})", self.parts.len()));
    }

    /// Sends the parts, if there are any, and starts afresh.
    pub async fn send(&mut self, connection: &mut PgConnection) -> Result<()> {
        let Self { parts, arguments } = std::mem::take(self);
        if !parts.is_empty() {
            let sql = format!("WITH {} SELECT", parts.join(", "));
            sqlx::query_with(&sql, arguments).execute(connection).await?;
        }
        Ok(())
    }
}
